"""The least that aiohttp, uvloop and msgspec can do to return a patch like kuik's: PORT CERTIFICATES PREFIX."""

import asyncio
import ssl
import sys

import msgspec
import uvloop
from aiohttp import web

Container = msgspec.defstruct("Container", [("name", str), ("image", str)])
Spec = msgspec.defstruct("Spec", [("containers", list[Container])])
Pod = msgspec.defstruct("Pod", [("spec", Spec)])
Request = msgspec.defstruct("Request", [("uid", str), ("object", Pod)])
decode, encode = msgspec.json.Decoder(msgspec.defstruct("Review", [("request", Request)])).decode, msgspec.json.encode
port, certificates, prefix = sys.argv[1:]


async def mutate(request):
    review, patch, records = decode(await request.read()).request, [], {}
    for index, container in enumerate(review.object.spec.containers):
        image = prefix + container.image
        patch.append({"op": "replace", "path": f"/spec/containers/{index}/image", "value": image})
        records[container.name] = {
            "by": "ImageAlternative/alt",
            "origin": container.image,
            "rewrittenTo": image,
            "policy": "Always",
        }
    patch.append(
        {"op": "add", "path": "/metadata/annotations", "value": {"kuik.enix.io/rewrites": encode(records).decode()}}
    )
    response = {"uid": review.uid, "allowed": True, "patchType": "JSONPatch", "patch": encode(patch)}
    return web.Response(
        body=encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
        content_type="application/json",
    )


async def serve():
    """Without a router, as kuik is."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{certificates}/tls.crt", f"{certificates}/tls.key")
    handler = web.Server(mutate, access_log=None)
    await (await asyncio.get_running_loop().create_server(handler, "127.0.0.1", int(port), ssl=context)).serve_forever()


uvloop.run(serve())
