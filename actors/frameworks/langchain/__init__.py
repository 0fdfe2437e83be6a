"""Makes a LangChain agent durable: ``create_agent(..., middleware=[..., Perdure()])``."""

try:
    import langchain.agents  # noqa: F401
except ImportError as error:
    raise ImportError(
        "actors.frameworks.langchain needs LangChain: pip install 'perdure[langchain]'"
    ) from error

from actors.frameworks.langchain._middleware import Perdure
from actors.frameworks.langchain._model import recorded

__all__ = ["Perdure", "recorded"]
