"""The model that `--model` and `--base-url` name, and its failures as one line each."""

import functools
import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import click
from langchain.chat_models import init_chat_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel

from forkpoint.cli.options import Command
from forkpoint.errors import ForkpointError, UsageError

_KEYS = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
_FROM_MODEL = "Raised by the model's client."


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    name: str
    base_url: str | None = None
    max_reply_tokens: int | None = None

    def arguments(self) -> list[str]:
        """The options that give this model again."""
        given = {
            "--model": self.name,
            "--base-url": self.base_url,
            "--max-reply-tokens": self.max_reply_tokens,
        }
        return [word for flag, value in given.items() if value for word in (flag, str(value))]

    def open(self) -> BaseChatModel:
        options: dict[str, Any] = {"callbacks": [_MarkFailures()]}
        if self.max_reply_tokens:
            options["max_tokens"] = self.max_reply_tokens
        if self.base_url:
            # The name may hold a colon of its own, as in llama3:8b. Local servers want no key.
            provider, name = "openai", self.name.removeprefix("openai:")
            key = os.environ.get(_KEYS[provider]) or "none"
            options.update(
                base_url=self._checked_url(), api_key=key, use_responses_api=False, stream_usage=True
            )
            if self.max_reply_tokens:  # compatible servers know this older name, and ignore OpenAI's new one
                options["extra_body"] = {"max_tokens": options.pop("max_tokens")}
        else:
            provider, _, name = self.name.partition(":")
            if provider in _KEYS and name and not os.environ.get(_KEYS[provider]):
                raise UsageError(f"{self.name} needs a key. Set {_KEYS[provider]}, or give a --base-url.")
        if not name:
            raise UsageError(f"--model takes PROVIDER:NAME, as in openai:gpt-5, not {self.name!r:.80}.")
        try:
            model: BaseChatModel = init_chat_model(name, model_provider=provider, **options)
        except Exception as error:  # each provider's package has its own kinds
            raise UsageError(f"Cannot use the model {self.name}: {_one_line(error)}") from error
        return model

    def explain(self, error: Exception) -> Exception:
        """A failed model call as an error for the user. Any other is returned as it is."""
        if _FROM_MODEL not in getattr(error, "__notes__", ()):
            return error
        where = self._shown_url() if self.base_url else self.name.partition(":")[0]
        kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
        status = getattr(error, "status_code", None)
        if status in (401, 403):
            variable = _KEYS.get("openai" if self.base_url else where, "its key")
            return ForkpointError(f"{where} refused the key (HTTP {status}). Check {variable}.")
        if status:
            return ForkpointError(f"{where} answered HTTP {status} for {self.name}: {_one_line(error)}")
        if "Connect" in kinds or "Timeout" in kinds:
            advice = "Check --base-url, and that the server is up." if self.base_url else "Check the network."
            return ForkpointError(f"Cannot reach {where}. {advice}")
        return ForkpointError(f"The call to {self.name} failed: {type(error).__name__}: {_one_line(error)}")

    def _checked_url(self) -> str:
        try:
            parts = urlsplit(self.base_url or "")
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return parts.geturl()
        except ValueError:
            pass
        raise UsageError(
            f"--base-url takes an address like http://localhost:8000/v1, not {self.base_url!r:.80}."
        )

    def _shown_url(self) -> str:
        parts = urlsplit(self.base_url or "")
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # with no password


def model_options(command: Command) -> Command:
    """Adds `--model` and its companions. The command gets them as `choice: ModelChoice | None`."""

    @click.option("--model", metavar="PROVIDER:NAME", help="Such as openai:gpt-5.")
    @click.option("--base-url", metavar="URL", help="An OpenAI-compatible endpoint that serves the model.")
    @click.option("--max-reply-tokens", type=click.IntRange(1), metavar="N", help="The longest reply.")
    @functools.wraps(command)
    def wrapper(model: str | None, base_url: str | None, max_reply_tokens: int | None, **rest: Any) -> Any:
        if model is None:
            if base_url or max_reply_tokens:
                raise UsageError("--base-url and --max-reply-tokens need a --model.")
            return command(choice=None, **rest)
        return command(
            choice=ModelChoice(name=model, base_url=base_url, max_reply_tokens=max_reply_tokens), **rest
        )

    return wrapper


class _MarkFailures(BaseCallbackHandler):
    """Providers share no exception class, so this tells their failures from bugs."""

    run_inline = True

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        error.add_note(_FROM_MODEL)


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= 300 else f"{text[:300]}..."
