"""A job that a child interpreter can import quickly."""

from ad_ray.process.caller import isolated


@isolated
def fail(statement):
    exec(statement)
