"""The chart's values schema. Its `config` part comes from the types that read the config file."""

import json
from pathlib import Path
from typing import Any

import msgspec.inspect as types
import yaml

from kuik.cli.lint.values import OLD_CHART_ADVICE, OLD_CHART_KEYS
from kuik.config.schema import Config, GroupText, Host, Interval, PositiveDuration, RegistryKey
from kuik.documents.durations import DURATION_PATTERN, Duration
from kuik.documents.text import QUANTITY_PATTERN
from kuik.images.hosts import QUALIFIED_HOST_PATTERN
from kuik.images.reference import SEGMENT_PATTERN
from kuik.resources.specs import MirrorSpec
from kuik.runtime.logs import LEVELS
from scripts.alerts import DEFAULT_ALERTS, OPTIONAL_ALERTS, alert_groups

Schema = dict[str, Any]

STRING: Schema = {"type": "string"}
BOOLEAN: Schema = {"type": "boolean"}
PORT: Schema = {"type": "integer", "minimum": 1, "maximum": 65535}
# Kubernetes' own types, which the API server checks.
KUBERNETES_OBJECT: Schema = {"type": "object"}
STRINGS_BY_NAME: Schema = {"type": "object", "additionalProperties": STRING}


def exactly(**properties: Schema) -> Schema:
    """Helm gives the place of a wrong key for `additionalProperties`, and the right keys for `propertyNames`."""
    return {
        "type": ["object", "null"],
        "properties": properties,
        "additionalProperties": False,
        "propertyNames": {"enum": list(properties)},
    }


def one_of(*values: str) -> Schema:
    return {"enum": list(values)}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def whole(minimum: int, maximum: int | None = None) -> Schema:
    return {"type": "integer", "minimum": minimum} | ({"maximum": maximum} if maximum else {})


def _custom(cls: type) -> Schema:
    if issubclass(cls, Duration):
        duration: Schema = {"type": "string", "pattern": f"^{DURATION_PATTERN}$"}
        # A schema's refusal cannot say why, so the template refuses the durations that are too short.
        return duration if cls in (Interval, PositiveDuration) else {"anyOf": [duration, {"const": 0}]}
    if cls in (Host, RegistryKey):
        return {
            "type": "string",
            "pattern": f"^(default|{QUALIFIED_HOST_PATTERN})$" if cls is RegistryKey else "^[^/ ]+$",
        }
    segments = f"(/{SEGMENT_PATTERN})*/?" if cls is GroupText else f"(/{SEGMENT_PATTERN})+"
    return {"type": "string", "pattern": f"^{QUALIFIED_HOST_PATTERN}{segments}$"}


def _schema_of(shape: types.Type) -> Schema:
    match shape:
        case types.Metadata():
            return _schema_of(shape.type)
        case types.UnionType():
            return _schema_of(next(each for each in shape.types if not isinstance(each, types.NoneType)))
        case types.StructType():
            schema = exactly(**{field.encode_name: _schema_of(field.type) for field in shape.fields})
            choices = [
                {"oneOf": [{"required": [name]} for name in rule.one_of]}
                for rule in getattr(shape.cls, "RULES", ())
                if rule.one_of
            ]
            required = [field.encode_name for field in shape.fields if field.required]
            return schema | ({"allOf": choices} if choices else {}) | ({"required": required} if required else {})
        case types.DictType():
            keys, values = _schema_of(shape.key_type), _schema_of(shape.value_type)
            return {"type": ["object", "null"], "propertyNames": keys, "additionalProperties": values}
        case types.VarTupleType():
            return {"type": ["array", "null"], "items": _schema_of(shape.item_type)}
        case types.LiteralType():
            return {"enum": list(shape.values)}
        case types.IntType():
            return whole(shape.ge or 0, shape.le)
        case types.CustomType():
            return _custom(shape.cls)
    return BOOLEAN if isinstance(shape, types.BoolType) else STRING


def _config() -> Schema:
    # The template refuses clusterID itself, to say what to do about it.
    return exactly(**_without(_schema_of(types.type_info(Config)), "bundledRegistry"), clusterID={})


def _without(schema: Schema, *names: str) -> dict[str, Schema]:
    return {name: each for name, each in schema["properties"].items() if name not in names}


def _bundled_registry(pod: dict[str, Schema]) -> Schema:
    mirror = _schema_of(types.type_info(MirrorSpec))
    destination = exactly(layout=one_of("Nested", "Flat"), pull=exactly(attachToAllPods=BOOLEAN))
    not_for_it = ("replicas", "deploymentStrategy", "readinessProbe", "livenessProbe")
    of_forwarder = (
        "resources",
        "podAnnotations",
        "podLabels",
        "podSecurityContext",
        "securityContext",
        "priorityClassName",
    )
    return exactly(
        **{name: setting for name, setting in pod.items() if name not in not_for_it},
        enabled=BOOLEAN,
        port=whole(1024, 65535),
        storage=exactly(
            size=STRING | {"pattern": f"^{QUANTITY_PATTERN}$"},
            className=STRING,
            existingClaim=STRING,
            ephemeral=BOOLEAN,
        ),
        s3=exactly(
            endpoint=STRING | {"pattern": "^(https?://[^/@ ]+/?)?$"},
            bucket=STRING,
            region=STRING,
            secretRef=exactly(name=STRING) | {"required": ["name"]},
        ),
        replicas=whole(0),
        mirror=exactly(**_without(mirror, "destination"), destination=destination),
        forwarder=exactly(**{name: pod[name] for name in of_forwarder}),
    )


_SELECTOR = exactly(
    matchLabels=STRINGS_BY_NAME, matchExpressions=list_of(exactly(key=STRING, operator=STRING, values=list_of(STRING)))
)
_PROBE = exactly(
    **dict.fromkeys(("httpGet", "tcpSocket", "exec", "grpc"), KUBERNETES_OBJECT),
    **dict.fromkeys(("initialDelaySeconds", "periodSeconds", "timeoutSeconds"), whole(0)),
    **dict.fromkeys(("successThreshold", "failureThreshold", "terminationGracePeriodSeconds"), whole(1)),
)
_NOT_FOR_THE_PROXY = ("replicas", "topologySpreadConstraints", "deploymentStrategy", "readinessProbe", "livenessProbe")
_ENIX_THRESHOLDS = (
    "manyOriginsUnavailable",
    "orphanTagsGrowing",
    "manyOrphanDeletions",
    "mirrorSelfCheckStaleIntervals",
    "webhookLatencyP99Seconds",
)
_POD_SETTINGS = {
    "image": exactly(
        repository=STRING | {"minLength": 1}, tag=STRING, pullPolicy=one_of("Always", "IfNotPresent", "Never")
    ),
    "imagePullSecrets": list_of(exactly(name=STRING)),
    "replicas": whole(0) | {"type": ["integer", "null"]},
    "verbosity": one_of(*LEVELS, *map(str.upper, LEVELS)),
    "resources": exactly(requests=KUBERNETES_OBJECT, limits=KUBERNETES_OBJECT, claims=list_of(KUBERNETES_OBJECT)),
    "env": list_of(exactly(name=STRING, value=STRING, valueFrom=KUBERNETES_OBJECT)),
    "podAnnotations": STRINGS_BY_NAME,
    "podLabels": STRINGS_BY_NAME,
    "podSecurityContext": exactly(
        **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), whole(0)),
        **dict.fromkeys(("seccompProfile", "seLinuxOptions", "appArmorProfile"), KUBERNETES_OBJECT),
        **dict.fromkeys(("fsGroupChangePolicy", "supplementalGroupsPolicy", "seLinuxChangePolicy"), STRING),
        runAsNonRoot=BOOLEAN,
        supplementalGroups=list_of(whole(0)),
        sysctls=list_of(KUBERNETES_OBJECT),
    ),
    "securityContext": exactly(
        **dict.fromkeys(("allowPrivilegeEscalation", "readOnlyRootFilesystem", "runAsNonRoot", "privileged"), BOOLEAN),
        **dict.fromkeys(("runAsUser", "runAsGroup"), whole(0)),
        **dict.fromkeys(("seccompProfile", "seLinuxOptions", "appArmorProfile"), KUBERNETES_OBJECT),
        capabilities=exactly(add=list_of(STRING), drop=list_of(STRING)),
        procMount=STRING,
    ),
    "nodeSelector": STRINGS_BY_NAME,
    "tolerations": list_of(
        exactly(**dict.fromkeys(("key", "operator", "value", "effect"), STRING), tolerationSeconds={"type": "integer"})
    ),
    "affinity": exactly(**dict.fromkeys(("nodeAffinity", "podAffinity", "podAntiAffinity"), KUBERNETES_OBJECT)),
    "topologySpreadConstraints": list_of(KUBERNETES_OBJECT),
    "priorityClassName": STRING,
    "dnsPolicy": one_of("Default", "ClusterFirst", "ClusterFirstWithHostNet", "None"),
    "dnsConfig": exactly(
        nameservers=list_of(STRING), searches=list_of(STRING), options=list_of(exactly(name=STRING, value=STRING))
    ),
    "hostAliases": list_of(exactly(ip=STRING, hostnames=list_of(STRING))),
    "extraVolumes": list_of(KUBERNETES_OBJECT),
    "extraVolumeMounts": list_of(KUBERNETES_OBJECT),
    "serviceAccount": exactly(create=BOOLEAN, name=STRING, annotations=STRINGS_BY_NAME, extraLabels=STRINGS_BY_NAME),
    "deploymentStrategy": exactly(type=one_of("RollingUpdate", "Recreate"), rollingUpdate=KUBERNETES_OBJECT),
    "readinessProbe": _PROBE,
    "livenessProbe": _PROBE,
}


def _or_inherited(setting: Schema, levels: int = 2) -> Schema:
    """A pod setting as a process has it: there, null or an empty string stands for the root's value."""
    if "enum" in setting:
        return {"enum": [*setting["enum"], "", None]}
    kinds = setting["type"] if isinstance(setting["type"], list) else [setting["type"]]
    # A length only binds strings, so this lets "" through for the other types, and no other string.
    length = {"minLength": 0} if "string" in kinds else {"maxLength": 0}
    inherited = setting | length | {"type": list(dict.fromkeys([*kinds, "string", "null"]))}
    if levels > 1 and "properties" in setting:
        inherited["properties"] = {name: _or_inherited(each, 1) for name, each in setting["properties"].items()}
    return inherited


def _monitoring(chart: Path) -> Schema:
    groups = [*alert_groups(DEFAULT_ALERTS), *alert_groups(OPTIONAL_ALERTS)]
    alerts = [rule["alert"] for group in groups for rule in group["rules"]]
    thresholds = yaml.safe_load((chart / "values.yaml").read_text())["monitoring"]["alerts"]["thresholds"]
    names = [*(group["name"].removeprefix("kuik.") for group in groups), "optional"]
    placed = {"enabled": BOOLEAN, "namespace": STRING, "labels": STRINGS_BY_NAME}

    def by_alert(value: Schema) -> Schema:
        return {"type": ["object", "null"], "propertyNames": one_of(*alerts), "additionalProperties": value}

    return exactly(
        serviceMonitor=exactly(
            **placed,
            interval=STRING,
            scrapeTimeout=STRING,
            relabelings=list_of(KUBERNETES_OBJECT),
            metricRelabelings=list_of(KUBERNETES_OBJECT),
        ),
        alerts=exactly(
            **placed,
            annotations=STRINGS_BY_NAME,
            groups=exactly(**dict.fromkeys(names, BOOLEAN)),
            disabled=by_alert(BOOLEAN),
            customRules=by_alert(exactly(**{"severity": STRING, "for": STRING})),
            additionalRuleLabels=STRINGS_BY_NAME,
            additionalRuleAnnotations=STRINGS_BY_NAME,
            additionalRuleGroupLabels=exactly(**dict.fromkeys(names, STRINGS_BY_NAME)),
            # The labels that aggregations must drop. Ours name the labels that they keep, and so drop all of these.
            targetLabels=list_of(STRING),
            runbookUrl=STRING,
            thresholds=exactly(**{name: {"type": "number", "minimum": 0} for name in (*thresholds, *_ENIX_THRESHOLDS)}),
        ),
        dashboard=exactly(
            **placed,
            annotations=STRINGS_BY_NAME,
            datasource=STRING,
            extraMatchers=STRING,
            extraVariables=list_of({"type": "object", "required": ["name", "query"]}),
            adhocFilters=BOOLEAN,
        ),
    )


def render_values_schema(chart: Path) -> str:
    pod = {name: {"$ref": f"#/definitions/{name}"} for name in _POD_SETTINGS}
    certificate = exactly(
        provider=one_of("kuik", "cert-manager"),
        createIssuer=BOOLEAN,
        issuerRef=exactly(name=STRING, kind=STRING, group=STRING),
    )
    values = exactly(
        config=_config(),
        availability=one_of("none", "pod", "node", "zone"),
        secretAccess=exactly(mode=one_of("permissive", "restricted"), namespaces=list_of(STRING)),
        cloudIdentity=exactly(serviceAccounts=list_of(STRING)),
        valuesVersion=whole(1, 1),
        nameOverride=STRING,
        fullnameOverride=STRING,
        **_POD_SETTINGS,
        webhook=exactly(
            **pod,
            enabled=BOOLEAN,
            port=PORT,
            hostNetwork=BOOLEAN,
            metricsPort=PORT,
            healthPort=PORT,
            namespaceSelector=_SELECTOR,
            objectSelector=_SELECTOR,
            timeoutSeconds=whole(1, 30),
            shutdownDelaySeconds=whole(0),
            configuration=exactly(annotations=STRINGS_BY_NAME, extraLabels=STRINGS_BY_NAME),
            certificate=certificate,
        ),
        reconciler=exactly(**pod),
        secretSyncer=exactly(**pod),
        proxy=exactly(
            **{name: setting for name, setting in pod.items() if name not in _NOT_FOR_THE_PROXY},
            **dict.fromkeys(("port", "metricsPort", "healthPort"), PORT),
            enabled=BOOLEAN,
            exposeMetrics=BOOLEAN,
        ),
        bundledRegistry=_bundled_registry(pod),
        crds=exactly(install=BOOLEAN),
        rbac=exactly(create=BOOLEAN, trackWorkloads=BOOLEAN),
        networkPolicy=exactly(
            enabled=BOOLEAN,
            apiServerPorts=list_of(PORT) | {"minItems": 1},
            registryPorts=list_of(PORT),
            metricsFrom=list_of(KUBERNETES_OBJECT),
            extraEgress=list_of(KUBERNETES_OBJECT),
        ),
        monitoring=_monitoring(chart),
        **{"global": KUBERNETES_OBJECT},
    )
    definitions = {name: _or_inherited(setting) for name, setting in _POD_SETTINGS.items()}
    # Helm checks the schema before any template can speak. It prints this as "value must be 'removed: ...'".
    values["allOf"] = [{"properties": {key: {"const": f"removed: {OLD_CHART_ADVICE}"} for key in OLD_CHART_KEYS}}]
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": definitions} | values
    return json.dumps(schema, indent=1) + "\n"
