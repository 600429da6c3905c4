import re

from hypothesis import given
from hypothesis import strategies as st

from ortwatch.verdicts.log_search import required_literals

PATTERNS = st.recursive(
    st.sampled_from(["a", "bc", r"\.", "[xy]", r"\d"]),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{}{}", "(?:{}|{})", "({})?{}", "{}(?:{})*", "(?:{}){{2}}{}"]), inner, inner
    ),
    max_leaves=8,
)


@given(PATTERNS, st.data())
def test_no_match_is_ever_ruled_out(pattern, data):
    text = data.draw(st.from_regex(re.compile(pattern.encode()), fullmatch=True))
    assert all(any(literal in text for literal in choice) for choice in required_literals(pattern))


def test_the_most_telling_literals_come_first():
    assert required_literals(r"lib\w+ (?:is|was) missing")[0] == {b" is missing", b" was missing"}
