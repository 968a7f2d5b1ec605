"""Prints what happens to one image in a history, to find the cause of a violation. It changes nothing in it."""

import base64
import logging
import re

from tests.chaos.virtual.registries import now


class Trace(logging.Handler):
    """Prints the faults, the Secrets, and the requests, objects and log lines that have a text."""

    def __init__(self, world, text):
        super().__init__()
        self._text = text
        self._send = world.network.send
        self._put = world.sim.api.put
        world.network.send = self._traced_send
        world.sim.api.put = self._traced_put
        world.on_event = self._show

    def emit(self, record):
        self._show_if_concerned(f"log: {record.msg} {getattr(record, 'fields', '')}")

    def _show(self, line):
        print(f"{now():9.2f} {re.sub(r'sha256.([0-9a-f]{6})[0-9a-f]*', _shortened, line)}")

    def _show_if_concerned(self, line):
        if self._text in line:
            self._show(line)

    async def _traced_send(self, endpoint, request):
        scheme, _, login = request.authorization.partition(" ")
        login = base64.b64decode(login).decode()[:30] if scheme == "Basic" else login
        body = request.body if "/_kuik/" in str(request.target) else ""
        answer = "no answer"
        try:
            response = await self._send(endpoint, request)
            answer = response.status
            return response
        finally:
            self._show_if_concerned(f"{request.method} {endpoint.host}{request.target} {body} [{login}]: {answer}")

    def _traced_put(self, plural, item):
        metadata = item["metadata"]
        line = f"{'deleted' if 'deletionTimestamp' in metadata else 'written'}: {plural} "
        line += f"{metadata.get('namespace', '')}/{metadata['name']}"
        if plural == "secrets":
            self._show(line)
        elif plural == "pods":
            statuses = item.get("status", {}).get("containerStatuses", ())
            images = [each.get("imageID", each["image"]) for each in statuses]
            self._show_if_concerned(f"{line} {images}")
        elif plural == "imagecopies":
            self._show_if_concerned(f"{line} {_without(item, 'metadata', 'apiVersion', 'kind', 'content', 'size')}")
        return self._put(plural, item)


def _shortened(digest):
    return f"#{digest[1]}"


def _without(item, *keys):
    return {key: value for key, value in item.items() if key not in keys}
