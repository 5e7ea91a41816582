"""Create or update the gate's single comment on a pull request."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import requests
from msgspec import Struct

from gate.core.text import truncate_text

MAX_COMMENT_LENGTH = 65_536
_PAGE_SIZE = 100
_MAX_PAGES = 100
_MAX_ATTEMPTS = 3
_MAX_WAIT_SECONDS = 60


class CommentError(Exception):
    def __init__(self, cause: str, status: int | None = None, retry_after: float | None = None) -> None:
        """`retry_after` is the delay in seconds before a retry could succeed, or None if the error is permanent."""
        super().__init__(cause)
        self.status, self.retry_after = status, retry_after


class _User(Struct):
    login: str


class _Comment(Struct):
    id: int
    body: str | None = None
    user: _User | None = None


class _ViewerData(Struct):
    viewer: _User


class _ViewerResponse(Struct):
    data: _ViewerData


class CommentClient:
    def __init__(self, env: Mapping[str, str], token: str, pull_number: int) -> None:
        self._api_url = env.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        self._graphql_url = env.get("GITHUB_GRAPHQL_URL")
        self._issues_url = f"{self._api_url}/repos/{env.get('GITHUB_REPOSITORY')}/issues"
        self._comments_url = f"{self._issues_url}/{pull_number}/comments"
        self._token = token

    def publish_comment(self, marker: str, text: str) -> None:
        """Write `text` to the token's comment that starts with `marker`, creating it if there is none."""
        if not self._token:
            raise CommentError("The input `github-token` is empty")
        # Each attempt lists the comments again, because a request that appeared to fail may have created one.
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            try:
                return self._upsert_comment(marker.strip(), marker + text)
            except CommentError as error:
                if attempt == _MAX_ATTEMPTS or error.retry_after is None or error.retry_after > _MAX_WAIT_SECONDS:
                    raise
                time.sleep(error.retry_after)
        return None

    def _upsert_comment(self, marker: str, body: str) -> None:
        marked = [comment for comment in self._list_comments() if (comment.body or "").startswith(marker)]
        # Anyone can paste the marker, so the author must match too.
        login = self._fetch_login() if marked else None
        if existing := next((comment for comment in marked if comment.user and comment.user.login == login), None):
            try:
                if existing.body != body:
                    self._send_request("PATCH", f"{self._issues_url}/comments/{existing.id}", json={"body": body})
                return
            except CommentError as error:
                if error.status != requests.codes.not_found:
                    raise
        self._send_request("POST", self._comments_url, json={"body": body})

    def _list_comments(self) -> Iterator[_Comment]:
        for page in range(1, _MAX_PAGES + 1):
            response = self._send_request("GET", self._comments_url, params={"per_page": _PAGE_SIZE, "page": page})
            comments = _parse_response(response, list[_Comment])
            yield from comments
            if "next" not in response.links and len(comments) < _PAGE_SIZE:
                return

    def _fetch_login(self) -> str:
        """Return the token's login. REST identifies a user's token, and only GraphQL an app's."""
        if user := self._fetch_optional(_User, "GET", f"{self._api_url}/user"):
            return user.login
        url, query = self._graphql_url, {"query": "{viewer{login}}"}
        if url and (app := self._fetch_optional(_ViewerResponse, "POST", url, json=query)):
            return app.data.viewer.login.removesuffix("[bot]") + "[bot]"
        return "github-actions[bot]"

    def _fetch_optional[T](self, response_type: type[T], method: str, url: str, **options: Any) -> T | None:
        """Return None on a permanent error. Raise a transient one: a guessed login would duplicate the comment."""
        try:
            return _parse_response(self._send_request(method, url, **options), response_type)
        except CommentError as error:
            if error.retry_after is not None:
                raise
            return None

    def _add_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # Passed as `auth`, because a .netrc entry would override a plain header.
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send_request(self, method: str, url: str, **options: Any) -> requests.Response:
        headers = {"Accept": "application/vnd.github+json", "User-Agent": "model-eval-gate"}
        try:
            response = requests.request(method, url, headers=headers, auth=self._add_token, timeout=20, **options)
        except (requests.ConnectionError, requests.Timeout) as error:
            raise CommentError(f"GitHub did not respond ({type(error).__name__})", retry_after=1) from None
        except (OSError, ValueError) as error:
            raise CommentError(f"The request to GitHub failed ({type(error).__name__})") from None
        if not response.ok:
            cause = f"GitHub returned HTTP {response.status_code}: {truncate_text(response.text)}"
            raise CommentError(cause, response.status_code, _get_retry_after(response))
        return response


def _parse_response[T](response: requests.Response, response_type: type[T]) -> T:
    try:
        return msgspec.convert(response.json(), response_type)
    except ValueError as error:
        raise CommentError(f"GitHub's response cannot be parsed ({error})") from None


def _get_retry_after(response: requests.Response) -> float | None:
    status, headers = response.status_code, response.headers
    if status >= 500:
        return 1
    if status not in (403, 429):
        return None
    # A 403 is a rate limit or a missing permission: only the headers and the message distinguish them.
    with suppress(KeyError, ValueError):
        return max(0, int(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        if headers["x-ratelimit-remaining"] == "0":
            return max(0, int(headers["x-ratelimit-reset"]) - time.time())
    return _MAX_WAIT_SECONDS if status == 429 or "rate limit" in response.text.lower() else None
