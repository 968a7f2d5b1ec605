"""`python -m tests.chaos.sabotage [WORD]` breaks a copy of kuik on purpose, and fails if the campaign does not notice.

So each invariant is shown to be able to fail. WORD picks the rows that have it in their name.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Break(NamedTuple):
    file: str
    old: str
    new: str


RULE = "kuik/copies/deletion.py"
DELETES_ANY_TAG = Break("kuik/images/naming.py", 'tag.endswith(f"_{cluster_id}")', '"_" in tag')
IGNORES_RETENTION = Break(RULE, "retention = longest_retention(concerned)", "retention = 0")
DELETES_WHAT_RUNS = Break(
    RULE,
    "or must_keep(snapshot, tag):\n        return False\n",
    "or snapshot.observation.observed_for < 20:\n        return False\n    return True\n",
)
TRUSTS_MANIFESTS = Break(
    "kuik/registry/pullable.py", "if problem := await problem_of(", "if problem := False and problem_of("
)
SAYS_PROTECTED = Break("kuik/copies/verdict.py", "    copy = image.stored_copy\n", "    return PROTECTED\n")
TRUSTS_BLOBS = Break("kuik/registry/download.py", "self._hash.hexdigest())", "self._blob.digest[-64:])")
SPENDS_THE_RESERVE = Break("mirror/pacing/budget.py", "math.ceil(quota.limit * percent / 100)", "0")
SHORT_WINDOWS = Break("mirror/pacing/windows.py", "next_window(start, interval,", "next_window(start, interval / 10,")
NO_LIMIT = Break("mirror/pacing/concurrency.py", "int(min(self._limit, ceiling))", "99")
NEVER_FOLLOWS = Break("kuik/copies/pod_digests.py", "in digests_to_judge(image):", "in ():")
NO_ANCHORS = Break("kuik/copying/storing.py", "if old and old.manifest.digest != new:", "if False:")
IGNORES_THE_NAME = Break(
    "kuik/copying/questions.py", "head_manifest(route.reference.identifier)", "head_manifest(digest)"
)
KEEPS_GARBAGE = Break("kuik/copying/questions.py", "return SourceAnswer.AVAILABLE", "return SourceAnswer.UNKNOWN")
MISCOUNTS = Break(
    "mirror/imagemirror/counts.py",
    "if verdict.reason and is_running and not mirror.is_on_host_of(image.origin):",
    "if verdict.reason or image.anchors:",
)
SAYS_UNPROTECTED = Break(
    "kuik/copies/verdict.py",
    "    if image.fails_pull and not surroundings.destination_problem:",
    "    if image.fails_pull or copy.trimmed_to:",
)
RACE = "kuik/routing/probing/race.py"
TAKES_THE_LAST = Break(RACE, "min(available)[1] if available else None", "len(verdicts) - 1")
TAKES_THE_FIRST = Break(RACE, "min(available)[1] if available else None", "0")
WAITS = Break("webhook/admission.py", "        refuse_too_many_images(pod)\n", "        await asyncio.sleep(9.5)\n")
# Only some of the campaign's own pods, since the set-up needs its trial pods.
DENIES = Break("webhook/review.py", '"allowed": True', """"allowed": "name='p1" not in repr(review)""")
COPIED = 'log.info("copied an image", '
CRASHES = Break("mirror/imagemirror/outcomes.py", COPIED, f"{COPIED}share=1 / 0, ")
LOGS_PASSWORDS = Break(
    "kuik/credentials/order.py",
    "untried(await self._declared(image, auth)):\n",
    'untried(await self._declared(image, auth)):\n            log.info("logging in", word=credential.password)\n',
)
COLLECTS_UNLOCKED = Break(
    "kuik/store/collector.py",
    "async with storage.writing():\n            collected_at",
    "if True:\n            collected_at",
)
OPEN_TO_ALL = Break(
    "kuik/store/reads.py",
    "if caller.is_kuik:\n            return None",
    "if caller.namespace:\n            return None",
)
COPIES_PRIVATE_IMAGES = Break("kuik/copying/privacy.py", "if not objection:", "if True:")
IGNORES_THE_READERS = Break("kuik/store/permissions.py", "access_list.open_to(namespace)", "access_list.entries")
TRUSTS_ANY_POD = Break(
    "kuik/copies/privacy.py",
    "if any(any_run_counts or (content and content.has(digest)) for digest in user.digests_run):",
    "if True:",
)
KEEPS_EARLIER_READERS = Break(
    "kuik/copies/bundled_access.py", "needs_login=None, readers=frozenset()", "needs_login=None"
)
KEEPS_REFUSED_READERS = Break("kuik/copying/reader_check.py", "refused.add(secrets.namespace)", "pass")

VIRTUAL = ("--virtual", "--seed=0", "--faults=500", "--give-up=2")
VIRTUAL_OUTSIDE = (*VIRTUAL, "--give-up=1", "--destination=outside")
VIRTUAL_BUNDLED = (*VIRTUAL, "--give-up=1", "--destination=bundled")
BOTH_ARE_DOWN = ("origin answers 5xx", "destination answers 5xx")


def real(*faults, destination="outside"):
    """The clusters get a mild fault, since a reconciler that is down cannot show what is broken."""
    only = (f"--only={each}" for each in ("watches expire", *faults))
    seed = {"outside": 2, "bundled": 1}[destination]  # These draw mirrors that share no private image.
    return (f"--destination={destination}", f"--seed={seed}", "--faults=20", "--give-up=1", "--patience=45", *only)


NAMES_IT = "a namespace without it names the image"
BUNDLED_FAULTS = ("origin moves a tag", "collections race with copies", "disk fills up and grows")
RACING = real(*BUNDLED_FAULTS, NAMES_IT, destination="bundled")
REVOKING = real(*BUNDLED_FAULTS, "origin refuses a namespace's login", destination="bundled")

# The name, the break, the campaign's flags, and the words that its report must have.
ROWS = [
    ("virtual: deletes another cluster's tag", DELETES_ANY_TAG, VIRTUAL, "no foreign tag goes"),
    ("virtual: deletes a tag that runs", DELETES_WHAT_RUNS, VIRTUAL, "no needed tag goes"),
    ("virtual: ignores the retention", IGNORES_RETENTION, VIRTUAL, "retention:"),
    ("virtual: calls all protected", SAYS_PROTECTED, VIRTUAL, "protected is true"),
    ("virtual: does not look for blobs", TRUSTS_MANIFESTS, VIRTUAL, "protected is true"),
    ("virtual: does not check a blob's digest", TRUSTS_BLOBS, VIRTUAL, "copies are true"),
    ("virtual: spends the reserve", SPENDS_THE_RESERVE, VIRTUAL, "quota reserve"),
    ("virtual: shortens the windows", SHORT_WINDOWS, VIRTUAL, "faster than their interval"),
    ("virtual: copies all at once", NO_LIMIT, VIRTUAL, "too many copies"),
    ("virtual: ignores a moved tag", NEVER_FOLLOWS, VIRTUAL, "protected is true"),
    ("virtual: routes without a probe", TAKES_THE_LAST, VIRTUAL, "no pod is misled"),
    ("virtual: never routes", TAKES_THE_FIRST, VIRTUAL, "protected pods start"),
    ("virtual: holds pods up", WAITS, VIRTUAL, "no pod waits"),
    ("virtual: crashes", CRASHES, VIRTUAL, "no crash"),
    ("virtual: logs a password", LOGS_PASSWORDS, VIRTUAL, "no leak"),
    ("virtual: moves a tag without an anchor", NO_ANCHORS, VIRTUAL, "what ran stays"),
    ("virtual: deletes a copy whose name is gone", IGNORES_THE_NAME, VIRTUAL, "a last copy stays"),
    ("virtual: keeps what a source serves", KEEPS_GARBAGE, VIRTUAL, "garbage goes"),
    ("virtual: counts otherwise than it judges", MISCOUNTS, VIRTUAL, "one verdict"),
    ("virtual: raises a false alarm", SAYS_UNPROTECTED, VIRTUAL, "no false alarm"),
    ("virtual: readers: copies private images", COPIES_PRIVATE_IMAGES, VIRTUAL_OUTSIDE, "no new reader"),
    ("virtual: readers: the door ignores them", IGNORES_THE_READERS, VIRTUAL_BUNDLED, "no new reader"),
    ("virtual: readers: any pod makes one", TRUSTS_ANY_POD, VIRTUAL_BUNDLED, "no new reader"),
    ("virtual: readers: new content inherits them", KEEPS_EARLIER_READERS, VIRTUAL_BUNDLED, "no new reader"),
    ("virtual: readers: a refused one stays", KEEPS_REFUSED_READERS, VIRTUAL_BUNDLED, "a refused reader goes"),
    ("real: denies a pod", DENIES, real(), "was denied"),
    ("real: deletes another cluster's tag", DELETES_ANY_TAG, real(), "not its own"),
    ("real: deletes a tag that runs", DELETES_WHAT_RUNS, real(), "while a pod needed it"),
    ("real: ignores the retention", IGNORES_RETENTION, real(), "before its retention ended"),
    ("real: does not look for blobs", TRUSTS_MANIFESTS, real("destination loses a layer"), "does not validate"),
    ("real: spends the reserve", SPENDS_THE_RESERVE, real("nodes spend the quota"), "reserve of the quota"),
    ("real: shortens the windows", SHORT_WINDOWS, real(), "was faster than"),
    ("real: copies all at once", NO_LIMIT, real("origin drips"), "more images at once"),
    ("real: ignores a moved tag", NEVER_FOLLOWS, real("origin moves a tag"), "has not followed its tag"),
    ("real: routes without a probe", TAKES_THE_LAST, real(*BOTH_ARE_DOWN), "no recent probe"),
    ("real: never routes", TAKES_THE_FIRST, real(), "is not rerouted"),
    ("real: crashes", CRASHES, real(), "ZeroDivisionError"),
    ("real: logs a password", LOGS_PASSWORDS, real(), "logged a password"),
    ("real: readers: copies private images", COPIES_PRIVATE_IMAGES, real(NAMES_IT), "never let it read"),
    ("bundled: readers: any pod makes one", TRUSTS_ANY_POD, RACING, "never let it read"),
    ("bundled: readers: a refused one stays", KEEPS_REFUSED_READERS, REVOKING, "although its origin refuses it"),
    ("bundled: collects without the lock", COLLECTS_UNLOCKED, RACING, "was acknowledged, and is broken"),
    ("bundled: serves any namespace", OPEN_TO_ALL, RACING, "another namespace can read"),
]


def report_with(broken, flags):
    with tempfile.TemporaryDirectory() as name:
        for package in ("kuik", "mirror", "syncer", "webhook", "tests", "scripts"):
            shutil.copytree(ROOT / package, Path(name, package))
        file = Path(name, broken.file)
        file.write_text(file.read_text().replace(broken.old, broken.new))
        command = [sys.executable, "-m", "tests.chaos", *flags]
        environment = os.environ | {"PYTHONPATH": name}
        return subprocess.run(command, cwd=name, env=environment, stdout=subprocess.PIPE, text=True).stdout


def main(word=""):
    missed = 0
    for name, broken, flags, words in ROWS:
        if word in name:
            report = report_with(broken, flags)
            print(f"{name:50}{'noticed' if words in report else f'MISSED: {report[:1500]}'}", flush=True)
            missed += words not in report
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
