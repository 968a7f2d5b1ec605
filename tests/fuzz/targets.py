"""Each parser with what must hold for any input. It may refuse only with its own error."""

import contextlib
import json
import re
from typing import get_args

import jsonpatch
import msgspec
from yarl import URL

from kuik.cli.migrate.conversion import convert
from kuik.cli.migrate.draft import Choices
from kuik.cli.migrate.labels import opposite, parse_selector
from kuik.cli.migrate.parsing import setup_in, with_config
from kuik.cli.migrate.regexes import enclosing_patterns_of, globs_of, patterns_of
from kuik.cli.migrate.report import report_lines
from kuik.cli.rewrite.manifest_file import ManifestFile
from kuik.cluster.secrets import Secret
from kuik.config.loading import parse_config
from kuik.credentials.injection import docker_config
from kuik.credentials.keyring import DOCKER_CONFIG_JSON, matching, parse_pull_secret
from kuik.documents.dumping import dump
from kuik.documents.durations import Duration, format_duration
from kuik.documents.files import Document
from kuik.documents.manifests import objects_in, read_manifests
from kuik.documents.nodes import DocumentError
from kuik.documents.streams import compose
from kuik.documents.values import is_same
from kuik.images.earlier_names import Layout
from kuik.images.globs import ImageGlobs
from kuik.images.naming import copy_name
from kuik.images.reference import InvalidReference, parse_reference
from kuik.inventory.facts import facts_of
from kuik.inventory.live_pods import read_live_pod, with_origins
from kuik.registry.auth.credential import ANONYMOUS
from kuik.registry.auth.session import RegistryClient, challenge_of
from kuik.registry.errors import RegistryError, parse_retry_after
from kuik.registry.http.messages import Endpoint, with_parameter
from kuik.registry.manifests import parse_manifest
from kuik.registry.repository import next_page
from kuik.resources.affinity import ANY_PLATFORM
from kuik.resources.earlier_mirror import Ownership
from kuik.resources.enix_annotations import V2_ANNOTATION
from kuik.resources.pods import Pod
from kuik.resources.written import resource_in
from kuik.routing.patch import patch_for
from kuik.routing.plan import Choice, Plan
from tests.fuzz import answers, door
from tests.fuzz.answers import as_text
from tests.support import objects
from tests.support.memory_registry import MemoryResponse

_URL = URL("https://r.test/v2/app/tags/list")
_SCOPE = objects.catalog(objects.mirror(destination={"pull": objects.auth("reader")})).scope({}, {})
_EARLIER = [{"path": f"old.test/{each.lower()}", "layout": each} for each in get_args(Layout)]
_MOVING = objects.catalog(objects.mirror(copyFrom=_EARLIER)).scope({}, {})
_RECORD = json.dumps({"c0": objects.rewrite("a.io/app:1", "mirror.test/m/a.io/app:1_test-1")})


def references(data):
    with contextlib.suppress(InvalidReference):
        image = parse_reference(as_text(data))
        assert parse_reference(str(image)) == image
        name = copy_name(image, "mirror.test/m", "id")
        assert not name.is_pullable or _parses_as(name.stored)


def _parses_as(image):
    try:
        return parse_reference(str(image)) == image
    except InvalidReference:
        return False


def globs(data):
    """Against a regular expression, on patterns that are too short for it to hang."""
    pattern, _, name = as_text(data).partition(" ")
    glob = ImageGlobs([pattern])
    with contextlib.suppress(InvalidReference):
        image = parse_reference(name)
        matched = bool(glob.first_match(image))
        if re.fullmatch(r"[a-h./*]{1,12}", pattern) and len(name) < 30:
            parts = re.findall(r"\*+|.", pattern)
            regex = "".join("[^/]*" if part == "*" else ".*" if "*" in part else re.escape(part) for part in parts)
            assert matched == bool(re.fullmatch(regex, image.repository.lower()))


def durations(data):
    assert 0 <= parse_retry_after(as_text(data)) <= 3600
    try:
        seconds = Duration.parse(as_text(data))
    except ValueError as error:
        assert ": " in str(error)
    else:
        assert seconds > 9e9 or abs(Duration.parse(format_duration(seconds)) - seconds) <= 0.5


def challenges(data):
    with contextlib.suppress(RegistryError):
        challenge = challenge_of(MemoryResponse("GET", _URL, 401, {"WWW-Authenticate": as_text(data)}, b""))
        if challenge and challenge.scheme == "bearer":
            client = RegistryClient(None)
            client.remember(Endpoint("r.test"), "app", challenge)
            client.expected_challenge(Endpoint("r.test"), "other", ANONYMOUS)
            realm = with_parameter(URL(challenge.realm, encoded=True), "scope", "s")
            assert realm.scheme in ("http", "https") and realm.raw_host and realm.port is not None
            assert realm.raw_user is None


def links(data):
    with contextlib.suppress(RegistryError):
        following = next_page(MemoryResponse("GET", _URL, 200, {"Link": as_text(data)}, b""))
        assert following is None or (following.scheme, following.raw_host.lower(), following.port) == (
            "https",
            "r.test",
            443,
        )


def pull_secrets(data):
    try:
        keyring = parse_pull_secret("n", Secret(DOCKER_CONFIG_JSON, {".dockerconfigjson": data}))
    except ValueError as error:
        assert type(error) is ValueError and "s3cret" not in str(error)
        return
    matching([keyring], "a.io:5000", "team/app")
    json.loads(docker_config({entry.key: entry.credential for entry in keyring.entries}))
    assert all(entry.credential.secrets is not None for entry in keyring.entries)


def records(data):
    """Whatever the annotations hold, the patch applies and the pod is counted."""
    pod = objects.pod("mirror.test/m/a.io/app:1_test-1", "a.io/app:2", secrets=["kuik-inject-imagemirror-prod"])
    names = (objects.REWRITES, objects.CONCEDED, objects.NO_ALTERNATIVES)
    pod["metadata"]["annotations"] = dict(zip(names, data.decode(errors="replace").split("\n"), strict=False))
    plan = Plan(msgspec.convert(pod, Pod), _SCOPE, ANY_PLATFORM, demote_mirror_with_pull_always=True)
    for slot, offer in plan.open:
        plan.settle(slot, offer, Choice(offer.candidates, offer.candidates[-1]))
    patched = jsonpatch.apply_patch(pod, patch_for(plan))
    assert facts_of(_SCOPE, read_live_pod(json.dumps(patched).encode()).workload)


def manifests(data):
    with contextlib.suppress(RegistryError):
        assert parse_manifest(data, "", "1", "m").body == data


def documents(data):
    with contextlib.suppress(DocumentError):
        parse_config(data, "config").host("a.io")
    with contextlib.suppress(DocumentError):
        for node in compose(data):
            for each in objects_in(node):
                resource_in(each)


def rewrites(data):
    """Whatever can be read can be changed, and is then read back with the new values."""
    try:
        file = ManifestFile(data)
    except DocumentError:
        return
    wanted = [_with_other_images(value) | {"added": {"a": ["b"]}} for value in file.values]
    assert is_same(ManifestFile(file.encode(file.replaced(wanted))).values, wanted)


def _with_other_images(value):
    if isinstance(value, dict):
        return {key: "b.io/app:2" if key == "image" else _with_other_images(each) for key, each in value.items()}
    return list(map(_with_other_images, value)) if isinstance(value, list) else value


def old_regexes(data):
    """Against Python's own engine, on expressions that are too short for it to hang."""
    regex, _, name = as_text(data).partition(" ")
    patterns = patterns_of(regex)
    if (globs := globs_of(regex)) is None or len(regex) > 30 or len(name) > 25 or not name.isprintable():
        return
    meanings = {"**": ".*", "*": "[^/]*", "?": "."}
    as_regexes = ["".join(meanings.get(each, re.escape(each)) for each in re.findall(r"\*+|.", glob)) for glob in globs]
    matched = bool(re.fullmatch(regex, name))
    # A glob cannot say that its one character is no slash.
    assert "[^/]+" in regex or matched == any(re.fullmatch(each, name) for each in as_regexes)
    with contextlib.suppress(InvalidReference):
        image = parse_reference(name)
        if patterns and str(image) == name and not image.digest and ":" not in image.host:
            assert matched or not ImageGlobs(patterns).first_match(image), "the mirror would lose an image"
        if matched and str(image) == name and not image.digest and (enclosing := enclosing_patterns_of(regex)):
            assert ImageGlobs(enclosing).first_match(image) or re.search(r"(?<!\\)\.(?![*+])", regex)


def old_selectors(data):
    try:
        requirements = parse_selector(as_text(data))
    except ValueError as error:
        assert ": " in str(error)
        return
    assert parse_selector(", ".join(map(str, requirements))) == requirements
    for each in requirements:
        for labels in ({}, {each.key: "?"}, *({each.key: value} for value in each.values)):
            assert opposite(each).is_met(labels) != each.is_met(labels)


def old_resources(data):
    """The config follows a line of `===`. Whatever is converted is read back as kuik's resources."""
    resources, _, config = data.partition(b"\n===\n")
    try:
        setup = with_config(setup_in(Document("-", each) for each in read_manifests(resources).objects()), config)
        draft = convert(setup, Choices(destinations={"": "new.test/m"}, pull_secret="reader"))
    except DocumentError:
        return
    keys = [resource_in(compose(dump(new).encode())[0]).key for _, new in draft.resources]
    assert len(set(keys)) == len(keys)
    parse_config(dump(draft.values.get("config", {})).encode(), "config")
    assert all(line.isprintable() for line in report_lines(draft, ["kubectl"]))


def old_config(data):
    """v2's config, or the values of v1 or v2, for one mirror of each release."""
    of_v1 = _OLD + "CachedImage\nspec: {sourceImage: a}"
    of_v2 = _OLD + "ImageSetMirror\nspec: {mirrors: [{registry: a.io}]}"
    old_resources(f"{of_v1}\n---\n{of_v2}\n===\n".encode() + data)


def old_annotations(data):
    """The pod's image, then v2's annotation and v1's. An origin is believed only where it leads to that image."""
    image, of_v2, of_v1 = [*data.decode(errors="replace").split("\n"), "", ""][:3]
    pod = objects.pod(image)
    pod["metadata"]["annotations"] = {V2_ANNOTATION: of_v2, "original-image-c0": of_v1}
    plan = Plan(msgspec.convert(pod, Pod), _MOVING, ANY_PLATFORM, demote_mirror_with_pull_always=True)
    for slot, offer in plan.open:
        plan.settle(slot, offer, Choice(offer.candidates, offer.candidates[1]))
    for each in (pod, jsonpatch.apply_patch(pod, patch_for(plan))):
        workload = with_origins(_MOVING, read_live_pod(json.dumps(each).encode()), {}).workload
        facts_of(_MOVING, workload)
        use = workload.containers[0]
        if use.is_from_earlier_mirror:
            assert use.image.host.partition(":")[0] in ("old.test", "localhost")
            assert use.image.digest == use.origin.digest
            assert use.image.path.endswith(use.origin.path.removeprefix("library/"))


def old_layouts(data):
    """Whatever an image is called, its name in an earlier mirror is a reference below that mirror's path."""
    with contextlib.suppress(InvalidReference):
        origin = parse_reference(as_text(data))
        for earlier in _MOVING.mirrors[0].earlier_mirrors:
            if name := earlier.name_of(origin, "id"):
                assert _parses_as(name)
                assert name.repository.startswith(f"{earlier.path}/")
                assert name.digest == origin.digest
                assert earlier.owns(name, "id") is not Ownership.NO


_OLD = "apiVersion: kuik.enix.io/v1alpha1\nmetadata: {name: a, namespace: b}\nkind: "
SEEDS = answers.SEEDS | door.SEEDS
SEEDS |= {
    old_regexes: [
        r"(a|b)\.io/.+:v?1.* a.io/c:v1",
        "^.*-x$ a.io/b:1-x",
        "[^/]+/(?:b.*|c)? a.io/b:1",
        "a.io/b.+ a.io/b:1",
    ],
    old_annotations: [
        'old.test/enixv2/team/app:1\n{"c0":"a.io/team/app:1","init:c0":"b"}',
        "localhost:7439/a.io-5000/app:1\n\na.io:5000/app:1",
        f"old.test/enixv1/docker.io/library/nginx@{objects.DIGEST}\n{{}}\nnginx@{objects.DIGEST}",
    ],
    old_config: [
        "skipLabels: [a=b]\nskipAnnotations: [c]\nrouting: {activeCheck: {timeout: 1.5s}}\n"
        "mirroring: {platforms: [{os: linux, architecture: arm, variant: v7}]}",
        "configuration:\n  monitoring:\n    registries:\n"
        "      default: {interval: 3h, maxPerInterval: 25, timeout: 9s}\n"
        "      items: {a.io: {method: GET, fallbackCredentialSecret: {name: s, namespace: n}}}",
        "cachedImagesExpiryDelay: 30\narchitectures: [amd64]\ncontrollers: {webhook: {ignoredNamespaces: [a]}}",
        "controllers:\n  env: [{name: no_proxy}]\n  webhook: {acceptedImages: ['^a.io/|b$'], ignoredImages: [c]}\n"
        "insecureRegistries: [a.io]\nmanager: {webhook: {namespaceSelector: {matchLabels: {a: b}}}}\nx: y",
    ],
    old_layouts: ["nginx", "[::1]:5000/a_b/c:1.0@" + objects.DIGEST, "A.io:443/b:" + "c" * 128],
    old_selectors: ["a=b, !c,d", "a.io/b notin (c, d),e!=,f in (g)"],
    old_resources: [
        _OLD
        + "ImageSetMirror\nspec:\n  priority: -1\n  filter: {include: [{label: a=b}], exclude: [{image: a.io/.*}]}\n"
        "  mirrors: [{registry: a.io, path: /m, credentialSecret: {name: s}, cleanup: {enabled: true, retention: 1h}}]"
        "\n===\nskipLabels: [a]\nmonitoring: {registries: {items: {a.io: {interval: 1h, maxPerInterval: 6}}}}",
        _OLD + "ClusterReplicatedImageSet\nspec:\n  filter: {include: [{namespace: a|b.*}]}\n  upstreams:\n"
        "  - {registry: a.io, path: /b/, imageFilter: {include: ['/b/(c|d):.+', /b/.*]}}\n  - {registry: docker.io}",
        _OLD + "ClusterImageSetAvailability\nspec:\n  namespaceFilter: {exclude: [a]}\n  unusedImageExpiry: 1h\n"
        "  podFilter: {labels: {include: [a=b]}}\n===\nkind: ConfigMap\ndata:\n  config.yaml: |\n"
        "    routing: {activeCheck: {timeout: 1s}}\n    mirroring: {platforms: [{architecture: arm}]}",
        _OLD + "CachedImage\nspec: {sourceImage: nginx, retain: true}\n===\narchitectures: [arm]\n"
        "controllers: {webhook: {ignoredNamespaces: [a], objectSelector: {matchLabels: {a: b}}}}",
    ],
    references: ["nginx", "[::1]:5000/a_b/c:1.0@" + objects.DIGEST, "Registry/app", "index.docker.io/a__b:x"],
    globs: ["a.a/** a.a/b/c:1", "*.b/*/d a.b/c/d", "**:v* nginx:v1"],
    durations: ["1h30m", "1.5µs", "7d", "Wed, 21 Oct 2026 07:28:00 GMT"],
    challenges: ['Bearer realm="https://u:p@[::1]:1/t?a=b#c",service="s\\"",scope="repository:a:pull", Basic realm=x'],
    links: ['</v2/app/tags/list?last=a>; rel="next"', "<https://r.test:443/a>; rel=prev, <//u@r.test/b>; rel=next"],
    pull_secrets: [
        objects.docker_config({"https://*.io:5000/v2/team": "s3cret"}),
        '{"Auths":{"[::1]":{"auth":"YTpi","identitytoken":"s3cret\\u00e9"}}}',
    ],
    records: [_RECORD, f'{_RECORD}\n{_RECORD}\n{{"c1":["ImageMirror/prod"]}}'],
    manifests: [json.dumps({"manifests": [{"digest": objects.DIGEST, "size": 1, "urls": ["u"]}], "layers": []})],
    documents: [
        "registries:\n  a.io: &a {check: {interval: 5m}}\n  b.io:\n    <<: *a\nfallbackAuth:\n- {repository: a.io/b}\n",
        json.dumps({"kind": "List", "items": [objects.mirror(podSelector=objects.selector(a="b")) | {"status": {}}]}),
        "apiVersion: kuik.enix.io/v1alpha1\nkind: ImageMonitor\nmetadata: {name: a, uid: 0x1_f}\nspec: !!map {}\n",
    ],
    rewrites: [
        "kind: A # c\nl:\n- &c {image: &i 'a', on: 1}\n- <<: *c\n  e: *i\n  image: |+\n    a\n\n--- # d\nkind: B\n",
        '{"kind": "PodList", "items": [{"image": "\\ud83d\\ude00"}]}\n{\n\t"kind": "A",\n\t"image": {}\n}',
    ],
}
TARGETS = {target.__name__: target for target in SEEDS}
