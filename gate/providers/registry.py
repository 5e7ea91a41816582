"""Select the implementation of an endpoint's API format."""

from gate.providers.base import Provider
from gate.providers.endpoints import Endpoint
from gate.providers.openai import OpenAIProvider
lazy from gate.providers.anthropic import AnthropicProvider
lazy from gate.providers.gemini import GeminiProvider
lazy from gate.providers.openai_responses import OpenAIResponsesProvider


def create_provider(endpoint: Endpoint) -> Provider:
    match endpoint.api_format:
        case "openai-chat":
            return OpenAIProvider(endpoint)
        case "openai-responses":
            return OpenAIResponsesProvider(endpoint)
        case "anthropic":
            return AnthropicProvider(endpoint)
        case "gemini":
            return GeminiProvider(endpoint)
