"""One file for each view. Every file here is imported when a view is first looked up."""
