"""A language model behind an OpenAI-compatible address. There is no default one: reports go only where a user says."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tksg.atomic_files import replacing
from tksg.errors import TksgError, needs_extra

with needs_extra("endpoint"):
    import urllib3

T = TypeVar("T")
ATTEMPTS = 3  # at a reply that can be read
RETRY = urllib3.Retry(
    total=5, allowed_methods=None, status_forcelist=(408, 429, 500, 502, 503, 504), backoff_factor=1, backoff_max=60
)
LONGEST_REPLY = 1 << 20  # bytes


class UnusableReplyError(TksgError):
    """The model answers, but not as it was asked to. The next question may do better."""


class _Message(BaseModel):
    content: str


class _Choice(BaseModel):
    message: _Message


class _Completion(BaseModel):
    choices: list[_Choice]


class Endpoint:
    """`address` is MODEL@URL. Good replies are kept in `replies`, so that a run which stops asks nothing twice."""

    def __init__(self, address: str, key: str | None, replies: Path, timeout: float = 120) -> None:
        if not (parts := re.fullmatch(r"(.+?)@(https?://[^\s@?#]+?)(?:/chat/completions)?/*", address.strip())):
            raise TksgError("Name a language model as MODEL@URL, such as qwen3@http://127.0.0.1:8000/v1.")
        self.model, self.url, self.replies = parts[1], f"{parts[2]}/chat/completions", replies
        self._pool = urllib3.PoolManager(timeout=timeout, retries=RETRY)
        self._headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}

    def ask(self, instructions: str, content: object, read: Callable[[str], T]) -> T:
        """`content` goes as JSON in a message of its own. `read` takes the JSON reply, or raises ValueError."""
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": json.dumps(content)}]
        kept = self.replies / hashlib.sha256(ascii((self.url, self.model, messages)).encode()).hexdigest()
        with suppress(FileNotFoundError, ValueError):
            return read(kept.read_text("utf-8"))
        for attempt in range(ATTEMPTS):
            body = self._post({"model": self.model, "messages": messages, "temperature": attempt / 4})
            with suppress(ValueError, IndexError):
                reply = _Completion.model_validate_json(body).choices[0].message.content
                reply = reply[reply.index("{") : reply.rindex("}") + 1]  # many models put a code fence around it
                result = read(reply)
                self.replies.mkdir(mode=0o700, exist_ok=True)
                with replacing(kept, sync=False) as file:
                    file.write(reply.encode())
                return result
        raise UnusableReplyError(f"{self.model} gave no reply in the form asked for, in {ATTEMPTS} attempts.")

    def _post(self, request: dict[str, object]) -> bytes:
        again = "The replies so far are kept, and the same command resumes."
        try:
            with self._pool.request(
                "POST", self.url, json=request, headers=self._headers, redirect=False, preload_content=False
            ) as response:
                if response.status != 200:
                    raise TksgError(
                        f"{self.url} answered with status {response.status}. Check the address, the model's name and "
                        f"the key. {again}"
                    )
                return bytes(response.read(LONGEST_REPLY))
        except urllib3.exceptions.HTTPError as error:
            raise TksgError(f"{self.url} did not answer: {getattr(error, 'reason', error)}. {again}") from error
