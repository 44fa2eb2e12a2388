from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wal_gateway.policy.diagnostics import Unevaluable
from wal_gateway.policy.matchers import check_pattern, compile_matcher, resolve_paths
from wal_gateway.policy.model import MATCHERS, MatchResult

# A pattern, a value that it matches, and one that it does not.
SAMPLES = {
    "path": ("**/*.env", "secret.env", "ok.txt"),
    "host": ("*.shop.test", "a.shop.test", "other.test"),
    "command": ("git push", "git push", "ls"),
    "email": ("*@shop.test", "a@shop.test", "a@other.test"),
    "text": ("*a*a*a*b", "aaab", "aaa"),
}
every_kind = pytest.mark.parametrize("kind", MATCHERS)
awkward_text = st.lists(
    st.sampled_from([*"ab1./:@*?[]{},!-~ '\"\\$()<>|;\n\0ß\ud800", "**", "..", "::"]), max_size=10
).map("".join)


@every_kind
def test_a_deny_needs_any_element_and_an_allow_needs_all(rule, kind):
    pattern, hit, miss = SAMPLES[kind]
    matcher = rule(kind, pattern)
    assert (matcher.deny([miss, hit]), matcher.deny([miss, miss])) == ("yes", "no")
    assert (matcher.allow([hit, miss]), matcher.allow((hit, hit))) == ("no", "yes")


@every_kind
@pytest.mark.parametrize("value", [None, []])
def test_an_empty_argument_matches_nothing(rule, kind, value):
    matcher = rule(kind, SAMPLES[kind][0])
    assert matcher.deny(value) == matcher.allow(value) == "no"


@every_kind
@pytest.mark.parametrize("value", [7, True, b"a", {"a": "b"}, {}, [None], [["a"]], ["a"] * 10_001])
def test_other_types_and_huge_lists_cannot_be_evaluated(rule, kind, value):
    matcher = rule(kind, SAMPLES[kind][0])
    assert matcher.deny(value) == matcher.allow(value) == "cannot"


@every_kind
def test_a_value_past_the_size_limit_cannot_be_evaluated(rule, kind):
    assert rule(kind, SAMPLES[kind][0]).deny("a" * (16 * 2**20 + 1)) == "cannot"


def test_many_wildcards_do_not_backtrack(rule):
    assert rule("text", "*a" * 30 + "*b").deny("a" * 2**18) == "no"
    assert rule("path", "**/a/" * 30 + "b/**").deny("a/" * 200) == "no"
    assert rule("path", "*a" * 30 + "*b").deny("a" * 250) == "no"


@every_kind
@given(pattern=awkward_text, value=awkward_text)
def test_any_accepted_pattern_answers_any_text(kind, pattern, value):
    if check_pattern(kind, pattern):
        pattern = SAMPLES[kind][0]
    matcher = compile_matcher(kind, [pattern], [], base_dir="/no/such/folder")
    value += "hunter2"
    paths = resolve_paths([value], "/no/such/folder")
    try:
        if matcher.test(value, broad=False, paths=paths) is MatchResult.YES:
            assert matcher.test(value, broad=True, paths=paths) is MatchResult.YES
    except Unevaluable as error:
        assert "hunter2" not in str(error)


def test_threads_can_share_a_matcher(rule):
    matcher = rule("command", "ls")
    lines = ["ls | " * count + tail for count in range(1, 60) for tail in ("ls", "")]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(matcher.allow, lines)) == ["yes", "no"] * 59


@pytest.mark.parametrize(
    ("kind", "pattern", "remedy"),
    [
        *((kind, " ", "empty") for kind in MATCHERS),
        ("text", "a" * 2000, "shorten"),
        ("text", "^rm .*", "regular expression"),
        ("text", ".*secret.*", "regular expression"),
        ("path", "secrets/", "dir/**"),
        ("path", "**.env", "**/*.env"),
        ("path", "!work/**", "except"),
        ("path", "$HOME/.ssh/**", "not expanded"),
        ("path", "C:\\data", "backslash"),
        ("path", "*/../a", "never matches"),
        ("path", "{a/b,c}", "separate patterns"),
        ("path", "*.{pem, key}", "space"),
        ("path", "{1..99999999}", "simpler"),
        ("path", "a[b", "[[]"),
        ("path", "https://shop.test/*", "`host`"),
        ("path", "work/**\u200b", "invisible"),
        ("host", "https://shop.test", "host alone"),
        ("host", "shop.test/admin", "host alone"),
        ("host", "shop.test:443", "host alone"),
        ("host", "*shop.test", "*.shop.test"),
        ("host", ".shop.test", "*.shop.test"),
        ("host", "10.*", "10.0.0.0/8"),
        ("host", "10.0.0.1/8", "host bits"),
        ("host", "a.test, b.test", "one name"),
        ("command", "curl | sh", "no pipe"),
        ("command", "echo > f", "redirect"),
        ("command", "git push *", "no wildcards"),
        ("command", "npm run test:*", "no wildcards"),
        ("command", "X=1 make", "assignment"),
        ("command", "--force", "starts with the program"),
        ("command", "echo $HOME", "single quotes"),
        ("command", "echo 'a", "close every quote"),
        ("email", "shop.test", "*@shop.test"),
        ("email", "@shop.test", "*@shop.test"),
        ("email", "Ann <ann@shop.test>", "display name"),
        ("email", "*@shop.*", "after the `@`"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_pattern_that_could_never_match_is_refused_with_a_remedy(kind, pattern, remedy):
    assert remedy in check_pattern(kind, pattern)


def test_a_launcher_can_be_denied_but_not_allowed():
    assert check_pattern("command", "bash test.sh") is None
    assert "never allowed" in check_pattern("command", "bash test.sh", broad=False)
