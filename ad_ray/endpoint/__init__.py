"""The HTTP routes and the upload page, as a plain ASGI app."""
