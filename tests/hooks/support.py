import json
from urllib.parse import quote

from aioopenfeature import EvaluationContext, FlagResolutionDetails, Provider, Reason
from aioopenfeature.errors import ErrorCode, InvalidContextError

PRIVATE = {"email": "zoë+x@mail.test", "born": 1987, "home": {"zip": ["N1"]}}
USER = EvaluationContext("user-42", PRIVATE)
#: Parts that no spelling of a private value is without.
TELLTALES = ("mail.test", "1987", "N1", "hunter2")


class Flags(Provider):
    """Answers as the flag's key says. Its errors quote the context, as real providers' do."""

    name = "flags"

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        found = evaluation_context.to_dict()
        quoting = f"cannot read {found} {json.dumps(found)} {quote(found.get('email', ''))}"
        match flag_key:
            case "on":
                metadata = {"flagSetId": "shop", "version": 7}
                return FlagResolutionDetails(
                    True, reason=Reason.TARGETING_MATCH, variant="yes", flag_metadata=metadata
                )
            case "own-id":
                return FlagResolutionDetails(True, flag_metadata={"contextId": "subject-1"})
            case "object":
                return FlagResolutionDetails({"sizes": [1, 2]}, reason=Reason.STATIC)
            case "returns-quote":
                return FlagResolutionDetails(default_value, ErrorCode.INVALID_CONTEXT, quoting)
            case "raises-quote":
                raise InvalidContextError("unreadable") from ValueError(quoting)
            case "crashes":
                secret = "hunter" + "2"
                raise OSError(
                    f"https://me:{secret}@flags.test/?key={secret} token={secret} {quoting}"
                )
        return FlagResolutionDetails(default_value, ErrorCode.FLAG_NOT_FOUND, "no such flag")
