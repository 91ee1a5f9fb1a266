"""Files of models on the Hugging Face hub. Its client caches, refreshes and retries."""

import re
from pathlib import Path

from jaxcl.errors import InputError

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
HUB_FILE = "model.safetensors"
IN_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/(snapshots/[^/]+|blobs)/[^/]+$")


class NoSuchFileError(InputError):
    """The model is there, and is known to lack the file."""


def download(model: str, file: str, revision: str | None = None, *, instead: str) -> Path:
    """The file, in a folder that is named by its commit. `instead` is the local alternative."""
    import huggingface_hub as hub

    try:
        return Path(hub.hf_hub_download(model, file, revision=revision))
    except hub.errors.GatedRepoError:
        problem = "it is gated. Accept its terms on the hub and run `hf auth login`"
    except hub.errors.RevisionNotFoundError:
        problem = f"it has no revision {revision}. Check the name"
    except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError):
        problem = "the hub has no such public model. Check the name, run `hf auth login`"
    # Transfer errors come from an HTTP library that differs between the client's versions.
    except Exception as error:
        cause = error.__cause__ if isinstance(error, hub.errors.LocalEntryNotFoundError) else None
        # A mirror may answer with a bare 404, which the client takes for an outage.
        status = getattr(getattr(cause or error, "response", None), "status_code", None)
        if status == 404 or _known_absent(model, file, revision):
            raise NoSuchFileError(
                f"cannot download {model}: it has no {file}. Check the name, or give {instead}."
            ) from None
        detail = str(cause or error).strip().partition("\n")[0].rstrip(".")
        problem = f"the hub cannot be reached or refuses {file} ({detail}). Try again online"
    raise InputError(f"cannot download {model}: {problem}, or give {instead}.")


def download_if_any(model: str, file: str, commit: str, *, instead: str) -> Path | None:
    """`None` only if the commit is known to lack the file, and never for want of a network."""
    try:
        if not _known_absent(model, file, commit):
            return download(model, file, commit, instead=instead)
    except NoSuchFileError:
        pass
    return None


def cached_model(path: Path) -> str | None:
    """The hub id of a file that lies in the client's cache, or links to one that does."""
    # Link by link, since the last may lead to a store that all models share, and that names none.
    path = path.parent.resolve() / path.name
    if found := IN_CACHE.search(path.as_posix()):
        return f"{found[1]}/{found[2]}"
    return cached_model(path.parent / path.readlink()) if path.is_symlink() else None


def _known_absent(model: str, file: str, revision: str | None) -> bool:
    import huggingface_hub as hub

    return hub.try_to_load_from_cache(model, file, revision=revision) is hub._CACHED_NO_EXIST
