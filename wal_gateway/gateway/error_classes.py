"""Which errors leave a request's fate in doubt, and which show that nothing was sent.

Only a class that is listed by package and name can clear doubt. Any name can raise it.
"""

import errno
import re

from wal_gateway.errors import OutcomeNotRecorded, OutcomeUnknown
from wal_gateway.gateway import client_retries
from wal_gateway.gateway import exception_chains as chains
from wal_gateway.gateway.exception_chains import is_a, member, name, package

_FAILURES_TO_CONNECT = {
    "aiohttp.ClientConnectorError",
    "aiohttp.ConnectionTimeoutError",
    "botocore.ConnectTimeoutError",
    "botocore.EndpointConnectionError",
    "builtins.ConnectionRefusedError",
    "requests.ConnectTimeout",
    "smtplib.SMTPConnectError",
    "socket.gaierror",
    "urllib3.ConnectTimeoutError",  # and its subclasses, for a refusal and an unknown host
    *(
        f"{library}.{kind}"
        for library in ("httpcore", "httpcore2", "httpx", "httpx2")
        for kind in ("ConnectError", "ConnectTimeout", "PoolTimeout")
    ),
}
# These exact classes wrap whatever went wrong beneath them, a failure to connect included.
_WRAPPERS = {
    "anthropic.APIConnectionError",
    "anthropic.APITimeoutError",
    "builtins.ConnectionError",
    "openai.APIConnectionError",
    "openai.APITimeoutError",
    "requests.ConnectionError",
    "urllib.URLError",
    "urllib3.MaxRetryError",
}
_HTTP_ANSWERS = {
    "aiohttp.ClientResponseError",
    "anthropic.APIStatusError",
    "botocore.ClientError",
    "httpx.HTTPStatusError",
    "httpx2.HTTPStatusError",
    "openai.APIStatusError",
    "requests.HTTPError",
    "urllib.HTTPError",
}
_DOUBTFUL = {
    # A connection that was lost
    "azure.ServiceRequestError",
    "azure.ServiceResponseError",
    "botocore.HTTPClientError",
    "ssl.SSLError",
    "urllib3.MaxRetryError",
    # A reply that cannot be parsed
    "aiohttp.ContentTypeError",
    "aiohttp.HttpProcessingError",
    "anthropic.APIResponseValidationError",
    "azure.DecodeError",
    "azure.DeserializationError",
    "botocore.ChecksumError",
    "botocore.ResponseParserError",
    "elastic_transport.SerializationError",
    "http.LineTooLong",
    "http.UnknownProtocol",
    "httpx.DecodingError",
    "httpx2.DecodingError",
    "openai.APIResponseValidationError",
    "urllib3.DecodeError",
    "xml.ParseError",
    # A worker or a child that was stopped midway
    "billiard.Terminated",
    "billiard.WorkerLostError",
    "concurrent.BrokenExecutor",
}
_DOUBTFUL_NAMES = re.compile(
    r".*(Timeout|TimedOut|TimeLimit|DeadlineExceeded|Disconnect|Cancelled).*"
    r"|.*Connect(ion)?(Error|Closed|Lost|Refused|Reset|Aborted|Failure).*"
    r"|(Remote)?ProtocolError|ReadError|WriteError|IncompleteRead(Error)?|ChunkedEncodingError"
    r"|BadStatusLine|AutoReconnect|ClientPayloadError|ClientOSError|BrokenResourceError"
    r"|JSONDecodeError"
)
_NETWORK_DATABASES = ("psycopg", "pymysql", "MySQLdb", "mysql", "pyodbc", "oracledb")
# A lost connection, a commit of unknown fate, and a server that shut down or broke.
_DOUBTFUL_SQLSTATES = ("08", "40003", "57P", "58")
_LOST_ERRNOS = (errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH, errno.EHOSTUNREACH)
# Windows's own codes for a network that failed, which asyncio and shares give for a socket's.
_LOST_WINDOWS_ERRORS = (59, 64, 121, 1231, 1232)
_DOUBTFUL_GRPC_CODES = ("CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL", "UNAVAILABLE", "UNKNOWN")
# How a shell reports a child that got SIGKILL or SIGTERM.
_KILLED_UNDER_A_SHELL = (137, 143)
# On Windows, the statuses from here on are those of a crash, Ctrl-C or Stop-Process.
_FIRST_WINDOWS_CRASH = 0xC000_0000


def never_sent(error: BaseException) -> bool:
    """Whether the connection never opened, or the server refused with a 4xx but 408 and 409.

    Give it to `no_effect_on=` or `retry_on=` of a tool that makes one request. It is false
    wherever a client may have retried by itself or followed a redirect.
    """
    try:
        is_refusal = any(map(_is_http_refusal, chains.causes(error)))
        refused = is_refusal and _was_tried_once(chains.links(error))
        return (refused or never_connected(error)) and not is_doubtful(error)
    except Exception:  # one that cannot even be read proves nothing
        return False


def never_connected(error: BaseException) -> bool:
    """Whether the error was raised for a failure to connect, and not merely after one."""
    for cause in chains.causes(error):
        if is_a(cause, _FAILURES_TO_CONNECT):
            return True
        if name(type(cause)) in _WRAPPERS:
            return any(is_a(link, _FAILURES_TO_CONNECT) for link in chains.links(cause))
    return False


def is_doubtful(error: BaseException) -> bool:
    try:
        chain = chains.links(error)
        return len(chain) >= chains.MAX_LINKS or _hides_an_effect(chain)
    except Exception:  # one that cannot even be read settles nothing
        return True


def was_turned_away(link: BaseException) -> bool:
    """Whether this one exception is a failure to connect or a 429."""
    try:
        return is_a(link, _FAILURES_TO_CONNECT) or 429 in _statuses(link)
    except Exception:
        return False


def _hides_an_effect(chain: list[BaseException]) -> bool:
    """A failure to connect excuses its own wrappers and causes, but not an earlier request."""
    wrapped = connecting = failed_to_connect = False
    for link in chain:
        if is_a(link, _FAILURES_TO_CONNECT):
            wrapped, connecting, failed_to_connect = False, True, True
        elif not (connecting and _was_caught_by_a_transport(link)):
            connecting = False
            if _is_doubtful_itself(link):
                if name(type(link)) not in _WRAPPERS:
                    return True
                wrapped = True
    return wrapped or (failed_to_connect and not _was_tried_once(chain))


def _was_caught_by_a_transport(link: BaseException) -> bool:
    return any(package(frame) in client_retries.TRANSPORTS for frame in chains.frames(link)[:1])


def _was_tried_once(chain: list[BaseException]) -> bool:
    return not client_retries.may_have_sent_before(
        chain, is_harmless=lambda earlier: is_a(earlier, _FAILURES_TO_CONNECT)
    )


def _is_doubtful_itself(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return False  # its members speak for it
    if not isinstance(error, Exception) or isinstance(error, OutcomeUnknown | OutcomeNotRecorded):
        return True
    names = [base.__name__ for base in type(error).__mro__]
    if is_a(error, _DOUBTFUL) or any(map(_DOUBTFUL_NAMES.fullmatch, names)):
        return True
    if isinstance(error, OSError) and error.errno in _LOST_ERRNOS:
        return True
    if isinstance(error, OSError) and getattr(error, "winerror", None) in _LOST_WINDOWS_ERRORS:
        return True
    if is_a(error, {"subprocess.CalledProcessError"}):
        status: int = member(error, "returncode")
        return not 0 <= status < _FIRST_WINDOWS_CRASH or status in _KILLED_UNDER_A_SHELL
    if "OperationalError" in names and package(type(error)).startswith(_NETWORK_DATABASES):
        state = member(error, "sqlstate") or member(error, "pgcode")
        return not state or str(state).startswith(_DOUBTFUL_SQLSTATES)
    if "RpcError" in names:
        return member(error, "code")().name in _DOUBTFUL_GRPC_CODES
    return any(status in (408, 409) or 500 <= status < 600 for status in _statuses(error))


def _is_http_refusal(error: BaseException) -> bool:
    return is_a(error, _HTTP_ANSWERS) and any(400 <= status < 500 for status in _statuses(error))


def _statuses(error: BaseException) -> list[int]:
    found = [
        member(error, *holder, attribute)
        for holder in ((), ("response",), ("resp",))
        for attribute in ("status_code", "http_status", "status")
    ]
    found.append(member(error, "response", "ResponseMetadata", "HTTPStatusCode"))
    if any(base.__name__ in ("HTTPError", "GoogleAPICallError") for base in type(error).__mro__):
        found.append(member(error, "code"))
    return [status for status in found if isinstance(status, int)]
