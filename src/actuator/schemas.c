/* The shapes of the answers, as JSON Schemas for the OpenAPI description. */
#include "actuator/endpoints.h"

/* clang-format off */
#define TYPE(name) "{\"type\":\"" name "\"}"
#define TEXT TYPE("string")
#define INTEGER TYPE("integer")
#define NUMBER TYPE("number")
#define BOOLEAN TYPE("boolean")
#define INSTANT "{\"type\":\"string\",\"format\":\"date-time\"}"
#define SIZE(min) "{\"type\":\"integer\",\"minimum\":" #min ",\"maximum\":2147483647}"
#define ONE_OF(...) "{\"enum\":[" #__VA_ARGS__ "]}"
#define REFERENCE(name) "{\"$ref\":\"#/components/schemas/" #name "\"}"
#define LIST(item) "{\"type\":\"array\",\"items\":" item "}"
#define MAP(value) "{\"type\":\"object\",\"additionalProperties\":" value "}"
#define REQUIRED(...) "\"required\":[" #__VA_ARGS__ "],"
#define OBJECT(rules, fields) "{\"type\":\"object\"," rules "\"properties\":{" fields "}}"
#define FIRST(name, schema) "\"" #name "\":" schema
#define AND(name, schema) "," FIRST(name, schema)

const char actuator_schemas[] = "{"
    FIRST(Links, OBJECT(REQUIRED("_links"),
        FIRST(_links, MAP(OBJECT(REQUIRED("href", "templated"), FIRST(href, TEXT) AND(templated, BOOLEAN))))))
    AND(Health, OBJECT(REQUIRED("status"),
        FIRST(status, ONE_OF("UP", "DOWN", "OUT_OF_SERVICE")) AND(groups, LIST(TEXT))
        AND(components, MAP(TYPE("object"))) AND(details, TYPE("object"))))
    AND(Meters, OBJECT(REQUIRED("names", "executors"), FIRST(names, LIST(TEXT)) AND(executors, MAP(MAP(NUMBER)))))
    AND(Meter, OBJECT(REQUIRED("name", "measurements", "availableTags"),
        FIRST(name, TEXT) AND(description, TEXT) AND(baseUnit, TEXT)
        AND(measurements, LIST(OBJECT("", FIRST(statistic, TEXT) AND(value, NUMBER))))
        AND(availableTags, LIST(OBJECT("", FIRST(tag, TEXT) AND(values, LIST(TEXT)))))))
    AND(Logger, OBJECT(REQUIRED("effectiveLevel"), FIRST(configuredLevel, TEXT) AND(effectiveLevel, TEXT)))
    AND(LoggerChange, OBJECT("",
        FIRST(configuredLevel, ONE_OF("OFF", "FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE", null))))
    AND(ChangedKeys, LIST(TEXT))
    AND(ExecutorSizes, OBJECT("\"additionalProperties\":false,",
        FIRST(coreSize, SIZE(0)) AND(maxSize, SIZE(1)) AND(queueCapacity, SIZE(0))))
    AND(Timing, OBJECT(REQUIRED("count", "totalMs", "recentCount"),
        FIRST(count, INTEGER) AND(totalMs, NUMBER) AND(recentCount, INTEGER) AND(meanMs, NUMBER)
        AND(p50Ms, NUMBER) AND(p90Ms, NUMBER) AND(p95Ms, NUMBER) AND(p99Ms, NUMBER) AND(maxMs, NUMBER)))
    AND(Executor, OBJECT(REQUIRED("name", "state", "paused", "coreSize", "maxSize", "queueCapacity", "advice"),
        FIRST(name, TEXT) AND(state, ONE_OF("RUNNING", "SHUTDOWN", "STOP", "TIDYING", "TERMINATED"))
        AND(paused, BOOLEAN) AND(coreSize, INTEGER) AND(maxSize, INTEGER) AND(queueCapacity, INTEGER)
        AND(keepAliveMs, INTEGER) AND(growth, TEXT) AND(rejectionPolicy, TEXT) AND(durable, BOOLEAN)
        AND(overrides, MAP(INTEGER)) AND(configured, MAP(INTEGER))
        AND(poolSize, INTEGER) AND(active, INTEGER) AND(queued, INTEGER) AND(deferred, INTEGER)
        AND(submitted, INTEGER) AND(completed, INTEGER) AND(rejected, INTEGER)
        AND(succeeded, INTEGER) AND(failed, INTEGER) AND(recentRejected, INTEGER)
        AND(node, TEXT) AND(awaitsStore, BOOLEAN)
        AND(arrivalRate, NUMBER) AND(cpuShare, NUMBER) AND(headWaitMs, NUMBER)
        AND(waitTime, REFERENCE(Timing)) AND(runTime, REFERENCE(Timing))
        AND(advice, OBJECT(REQUIRED("verdict", "summary", "reasons", "set"),
            FIRST(verdict, TEXT) AND(summary, TEXT) AND(reasons, LIST(TEXT)) AND(threads, INTEGER)
            AND(set, MAP(INTEGER))))))
    AND(Executors, OBJECT(REQUIRED("time", "executors", "unfinished"),
        FIRST(time, INSTANT) AND(startedAt, INSTANT) AND(executors, LIST(REFERENCE(Executor)))
        AND(unfinished, MAP(INTEGER)) AND(finished, MAP(INTEGER)) AND(oldestAgeMs, INTEGER)
        AND(held, LIST(OBJECT(REQUIRED("executor", "type", "cause", "tasks"),
            FIRST(executor, TEXT) AND(type, TEXT) AND(cause, TEXT) AND(tasks, INTEGER))))))
    AND(Types, OBJECT(REQUIRED("types"),
        FIRST(types, LIST(OBJECT(REQUIRED("name", "executor", "known", "limits", "unfinished", "finished"),
            FIRST(name, TEXT) AND(handler, TEXT) AND(executor, TEXT) AND(known, BOOLEAN) AND(limits, MAP(TEXT))
            AND(unfinished, MAP(INTEGER)) AND(finished, MAP(INTEGER)))))))
    AND(Plugin, OBJECT(REQUIRED("name", "state", "handlers"),
        FIRST(name, TEXT) AND(state, ONE_OF("STARTING", "LOADED", "FAILED")) AND(error, TEXT)
        AND(hash, TEXT) AND(handlers, LIST(TEXT)) AND(path, TEXT) AND(isolation, TEXT) AND(loadedAt, INSTANT)
        AND(hosts, INTEGER) AND(hostRestarts, INTEGER)))
    AND(Plugins, OBJECT(REQUIRED("plugins"), FIRST(plugins, LIST(REFERENCE(Plugin)))))
    AND(Nodes, OBJECT(REQUIRED("store", "clustered", "nodes"),
        FIRST(store, TEXT) AND(clustered, BOOLEAN) AND(nodes, LIST(OBJECT(REQUIRED("name", "self", "alive"),
            FIRST(name, TEXT) AND(self, BOOLEAN) AND(alive, BOOLEAN) AND(startedAt, INSTANT)
            AND(seenAt, INSTANT) AND(running, INTEGER))))))
    "}";
/* clang-format on */
