"""Download an hf:// data set into Hugging Face's own cache."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

from ad_ray.errors import UserError

_URL = re.compile(
    r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[\w.-]+|[^/]+))?(?:/(?P<inside>.*))?"
)
_DAY_SECONDS = 86_400


def configure_hub() -> None:
    """Set up Hugging Face's client. Call it before any request, for data or for weights."""
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # It would describe this machine to the hub.
    # Some mirrors are set up with a timeout of decades, which overflows in the hub's client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY_SECONDS)


def download(url: str) -> Path:
    """Download an hf:// address, and return the local file or folder that it names."""
    from huggingface_hub import errors, snapshot_download

    malformed = UserError(f"{url} is not of the form hf://datasets/OWNER/NAME[@revision][/folder].")
    if not (match := _URL.fullmatch(url)) or ".." in unquote(url).replace("@", "/").split("/"):
        raise malformed
    inside = (match["inside"] or "").strip("/")
    wanted = [glob.escape(inside), f"{glob.escape(inside)}/*", "README.md", "dataset_infos.json"]
    configure_hub()
    try:
        snapshot = snapshot_download(
            match["repo"],
            repo_type="dataset",
            revision=match["revision"] and unquote(match["revision"]),
            allow_patterns=wanted if inside else None,
        )
    except errors.HFValidationError:
        raise malformed from None
    except errors.GatedRepoError:
        raise UserError(f"{url} is gated. Accept its terms on the hub, and set HF_TOKEN.") from None
    except errors.RepositoryNotFoundError:
        raise UserError(f"{url} was not found. If it is private, set HF_TOKEN.") from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{url} was not found: there is no such revision.") from None
    except errors.HfHubHTTPError as error:
        raise UserError(f"The hub answered {error.response.status_code} for {url}.") from None
    except errors.LocalEntryNotFoundError:
        raise UserError(
            f"Cannot reach the hub for {url}, and there is no whole copy in its cache. "
            "Check the network and HF_HUB_OFFLINE, or give a local copy."
        ) from None
    except Exception as error:  # Each release has other HTTP libraries, with their own errors.
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"The download of {url} failed: {cause}") from error
    if not (path := Path(snapshot, inside)).exists():
        raise UserError(f"{url} was not found: the data set has no '{inside}'.")
    return path
