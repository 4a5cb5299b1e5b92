"""The evaluation protocols, a file each."""

from ad_ray.recipes.schema import Protocol
from ad_ray.runs.protocols.base import EvaluationProtocol
from ad_ray.runs.protocols.paper import PaperProtocol
from ad_ray.runs.protocols.subject import SubjectProtocol

__all__ = ["PROTOCOLS", "EvaluationProtocol"]

PROTOCOLS: dict[Protocol, type[EvaluationProtocol]] = {
    Protocol.SUBJECT: SubjectProtocol,
    Protocol.PAPER: PaperProtocol,
}
