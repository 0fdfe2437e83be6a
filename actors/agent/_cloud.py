"""Claude on Amazon Bedrock and on Google's Vertex AI, through the Anthropic SDK's own clients."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from actors._common.errors import UsageError
from actors.agent._provider import Provider, warm_up_sdk
from actors.agent._trouble import Trouble

if TYPE_CHECKING:
    from actors.agent._agent import Agent

_ONLY_ANTHROPIC = (
    "billing_policy", "container", "fallbacks", "inference_geo", "mcp_servers", "service_tier",
    "speed", "workspace_id",
)  # fmt: skip
_UNMARKABLE = ("thinking", "redacted_thinking")
_REGIONAL_PREMIUM = 1.1
_BEFORE_THE_PREMIUM = re.compile(r"claude-3|claude-(opus|sonnet)-4(-[01])?(@|-\d{8}|$)")


class _Cloud(Provider):
    _client_class: str  # In the SDK.
    _extra: str  # Of this package.
    _libraries: tuple[str, ...]  # What the extra installs.
    _lacks_tools: tuple[str, ...] = ("web_fetch", "code_execution", "advisor", "mcp_toolset")

    def __init__(self, **settings: Any) -> None:
        self._settings = {name: value for name, value in settings.items() if value is not None}
        self._connected: Any = None

    def _check(self, agent: Agent[Any]) -> None:
        super()._check(agent)
        cloud = type(self).__name__
        if not all(map(_is_installed, self._libraries)):
            raise UsageError(f"{cloud} needs an extra: pip install 'perdure[{self._extra}]'")
        params = agent._params | (agent._params.get("extra_body") or {})
        for name in _ONLY_ANTHROPIC:
            if params.get(name) is not None:
                raise UsageError(f"{cloud} does not take {name}=, which only Anthropic's API has")
        for tool in agent._tools.hosted:
            if tool["type"].startswith(self._lacks_tools):
                raise UsageError(f"{cloud} does not run the server tool {tool['type']}")

    def _client(self) -> Any:
        import anthropic

        from actors.agent import _model

        if self._connected is None:
            self._connected = _model.connect(
                getattr(anthropic, self._client_class), **self._settings
            )
        return self._connected

    def _warm_up(self) -> None:
        """It makes no client, since that may read credentials, which expire."""
        warm_up_sdk()
        for library in self._libraries:
            importlib.import_module(library)

    async def _call(
        self, request: dict[str, Any], on_text: Callable[[str], None], transport: Any
    ) -> dict[str, Any] | Trouble:
        return await super()._call(_with_mark_on_last_block(request), on_text, transport)


class Bedrock(_Cloud):
    """Claude on Amazon Bedrock, as an ``Agent``'s ``provider``. It needs ``perdure[bedrock]``.

    The arguments are those of the SDK's ``AnthropicBedrock``, and none is stored. What is left out
    comes from the usual places, such as ``AWS_REGION``, a profile or the machine's role.
    """

    _price_list = "aws"
    _client_class = "AsyncAnthropicBedrock"
    _extra, _libraries = "bedrock", ("boto3",)
    _lacks_tools = (*_Cloud._lacks_tools, "web_search")
    _no_credentials = (
        "there are no usable AWS credentials; sign in again, or set AWS_PROFILE, "
        "AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    )
    _key_and_address = "an AWS credential or ANTHROPIC_BEDROCK_BASE_URL"

    def __init__(
        self,
        *,
        aws_region: str | None = None,
        aws_profile: str | None = None,
        aws_access_key: str | None = None,
        aws_secret_key: str | None = None,
        aws_session_token: str | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
        default_headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            aws_region=aws_region, aws_profile=aws_profile, aws_access_key=aws_access_key,
            aws_secret_key=aws_secret_key, aws_session_token=aws_session_token, api_key=api_key,
            base_url=base_url, default_headers=default_headers,
        )  # fmt: skip

    @staticmethod
    def _stand_in(**options: Any) -> Any:
        import anthropic

        return anthropic.AsyncAnthropicBedrock(api_key="simulated", aws_region="none", **options)


class Vertex(_Cloud):
    """Claude on Vertex AI, as an ``Agent``'s ``provider``. It needs ``perdure[vertex]``.

    The arguments are those of the SDK's ``AnthropicVertex``, and none is stored. What is left out
    comes from ``CLOUD_ML_REGION``, ``ANTHROPIC_VERTEX_PROJECT_ID`` and Google's default credentials.
    """

    _price_list = "google"
    _client_class = "AsyncAnthropicVertex"
    _extra, _libraries = "vertex", ("google.auth", "requests")
    _no_credentials = (
        "there are no usable Google credentials; run `gcloud auth application-default login`, "
        "or set GOOGLE_APPLICATION_CREDENTIALS"
    )
    _key_and_address = "the access token or ANTHROPIC_VERTEX_BASE_URL"

    def __init__(
        self,
        *,
        region: str | None = None,
        project_id: str | None = None,
        access_token: str | None = None,
        credentials: Any = None,
        base_url: str | None = None,
        default_headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            region=region, project_id=project_id, access_token=access_token,
            credentials=credentials, base_url=base_url, default_headers=default_headers,
        )  # fmt: skip

    def _premium(self, model: str) -> float:
        """The list has the global endpoint's prices. From Claude 4.5 on, the others cost more."""
        region = self._settings.get("region") or os.environ.get("CLOUD_ML_REGION") or "global"
        return 1.0 if region == "global" or _BEFORE_THE_PREMIUM.match(model) else _REGIONAL_PREMIUM

    @staticmethod
    def _stand_in(**options: Any) -> Any:
        import anthropic

        return anthropic.AsyncAnthropicVertex(
            access_token="simulated", region="global", project_id="none", **options
        )


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent is missing too.
        return False


def _with_mark_on_last_block(request: dict[str, Any]) -> dict[str, Any]:
    """The clouds may refuse ``cache_control`` at the top of a request, where it stands for this."""
    body = dict(request)
    if not (mark := body.pop("cache_control", None)):
        return body
    *earlier, last = body["messages"]
    blocks = list(last["content"])
    if markable := [i for i, block in enumerate(blocks) if block["type"] not in _UNMARKABLE]:
        blocks[markable[-1]] = {"cache_control": mark, **blocks[markable[-1]]}
    return body | {"messages": [*earlier, {**last, "content": blocks}]}
