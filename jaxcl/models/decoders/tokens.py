"""A language model's tokeniser."""

from collections.abc import Sequence

from jaxcl.errors import InputError
from jaxcl.models.decoders.settings import Checkpoint
from jaxcl.models.files import CONFIG, TOKENIZER
from jaxcl.models.tokenisers import built, digest_of, encoded


class Tokeniser:
    """It adds no token of its own, and cuts nothing."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        files = checkpoint.named if checkpoint.named.has(TOKENIZER) else checkpoint.files
        described = files.json(TOKENIZER) | dict.fromkeys(
            ["padding", "truncation", "post_processor"]
        )
        self._with_marks, self._checkpoint = built(files, described), checkpoint
        merges = described["model"].get("merges", ())
        self.merges = [each if isinstance(each, str) else " ".join(each) for each in merges]
        words = [each for each in described.get("added_tokens", ()) if not each.get("special")]
        self._plain = built(files, described | {"added_tokens": words})
        if (known := self._plain.get_vocab_size(False)) > checkpoint.sizes.vocabulary:
            raise InputError(
                f"{files.name}: {TOKENIZER} has {known:,} tokens, and the model only "
                f"{checkpoint.sizes.vocabulary:,}. Save the model's own tokeniser."
            )

    @property
    def digest(self) -> str:
        return digest_of(self._with_marks, self.of_texts)

    def of_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """In these, a mark such as `<|endoftext|>` is only text."""
        return encoded(self._plain, texts)

    def of_prompts(self, prompts: Sequence[str]) -> list[list[int]]:
        """These may hold the marks of a chat's template."""
        return encoded(self._with_marks, prompts)

    def text_of(self, ids: list[int]) -> str:
        return self._plain.decode(ids)

    def mark(self, *settings: str) -> int:
        """The token that the first of these settings names, such as `bos_token_id`."""
        config, sizes = self._checkpoint.config, self._checkpoint.sizes
        for name in settings:
            token = (
                next(iter(token), None) if isinstance(token := config.get(name), list) else token
            )
            if isinstance(token, int) and 0 <= token < sizes.vocabulary:
                return token
        raise InputError(f"{self._checkpoint.files.name}: set {settings[0]} in {CONFIG}.")
