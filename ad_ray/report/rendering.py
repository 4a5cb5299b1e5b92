"""Fill in a page's template."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ad_ray.inference.bundle import NOTICE
from ad_ray.report.contents import with_contents
from ad_ray.report.palette import themed


def render(template: str, **values: Any) -> str:
    """Return the page, with every value escaped, and a list of contents if it is long."""
    environment = Environment(
        loader=PackageLoader("ad_ray.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["themed"] = themed
    return with_contents(environment.get_template(template).render(notice=NOTICE, **values))
