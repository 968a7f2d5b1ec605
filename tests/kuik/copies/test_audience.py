"""Who gets a login that may open a mirror's destination."""

import pytest

from kuik.copies.audience import Grant, grants_for
from tests.kuik.copies.known import outside
from tests.support.objects import alternative, attached, auth, catalog, config, mirror, monitor, read, selector

PULL = {"pull": auth("reader")}
LEFT_TO_NODES = {"pull": auth("reader", injectPullSecret=False)}
ONLY_A = {"namespaceSelector": selector(**{"kubernetes.io/metadata.name": "a"})}
ALL, NODES, A = (
    "every namespace that ImageMirror/prod selects",
    "every pod on a node that has the login",
    "the namespace a",
)


def other(name, path):
    return mirror(name, path, PULL)


# By name: the mirror, the other resources, the config, and who has a login.
CASES = {
    "no pull login": (mirror(destination={"manage": auth("writer")}), [monitor()], "", []),
    "an injected login": (mirror(destination=PULL), [], "", [ALL]),
    "for one namespace": (mirror(destination=PULL, **ONLY_A), [], "", [A]),
    "written ahead": (mirror(destination=PULL, rewritePolicy="Always"), [], "", [ALL]),
    "a mirror that routes no pod": (mirror(destination=PULL, rewritePolicy="None"), [], "", []),
    "unless it attaches": (mirror(destination={"pull": attached("reader")}, rewritePolicy="None"), [], "", [ALL]),
    "a login that is not injected": (mirror(destination=LEFT_TO_NODES), [], "", [NODES]),
    "the same with Always": (mirror(destination=LEFT_TO_NODES, rewritePolicy="Always"), [], "", [NODES]),
    "the same, and no pod is routed": (mirror(destination=LEFT_TO_NODES, rewritePolicy="None"), [], "", []),
    "nodeCredentials": (mirror(), [], "registries: {mirror.test: {nodeCredentials: true}}", [NODES]),
    "the proxy has it by name": (mirror(destination=PULL, **ONLY_A), [], "proxy: {privateSources: [prod]}", [NODES]),
    "or by kind and name": (mirror(destination=PULL), [], "proxy: {privateSources: [ImageMirror/prod]}", [NODES]),
    "other mirrors of the registry come after it": (
        mirror(destination=PULL),
        [other("a", "mirror.test:443/a"), other("z", "mirror.test/z")],
        "",
        [ALL, ALL.replace("prod", "a"), ALL.replace("prod", "z")],
    ),
    "those of other registries do not count": (mirror(), [other("a", "a.test/m"), other("z", "z.test/m")], "", []),
    "an alternative's login": (
        mirror(),
        [alternative("a.io", {"repositoryGroup": "mirror.test/x"} | auth("alt"), **ONLY_A)],
        "",
        [A],
    ),
}


@pytest.mark.parametrize(("own", "others", "settings", "holders"), CASES.values(), ids=CASES)
def test_who_has_a_login(own, others, settings, holders):
    grants = grants_for(read(own).policy, catalog(*others, own), config(settings))
    assert [each.holders for each in grants] == holders


@pytest.mark.parametrize(
    ("path", "is_meant"),
    [
        ("mirror.test/m", True),
        ("mirror.test:443/m", True),
        ("mirror.test", True),
        ("mirror.test/m/a.io", True),
        ("mirror.test/a", False),
        ("mirror.test/more", False),
    ],
)
def test_a_login_is_meant_for_the_paths_around_and_inside_its_own(path, is_meant):
    assert Grant("ImageMirror/other", path, None).is_meant_for(outside()) is is_meant


def test_a_login_is_not_the_nodes_unless_it_says_so():
    assert Grant("ImageMirror/prod", "mirror.test/m", None).holders == ALL
