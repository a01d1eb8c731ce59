"""Takes a guard out of the Lua, to show that the checker notices."""

from apexq.store import scripts

MUTATIONS = {
    "fencing": {
        "leases.lua": [
            (
                "    leases.commit(lease, id, outcome)\n  end\n  leases.drop(token)",
                "    leases.commit({steps = {id}}, id, outcome)\n  end\n"
                "  db.write('ZREM', key.expiries, token)",
            )
        ],
    },
    "throttles": {"claims.lua": [("throttles.take(permits, lease.queue)", "")]},
    "kept-quota": {"shares.lua": [("call.state.limits.kept_for_schedules or 0", "0")]},
    "fire-guard": {
        "fire.lua": [
            ("trigger.revision == fire.revision", "true"),
            ("if may_have_fired and", "if false and"),
            ("trigger.id .. fire.time", "counters.as_text(counters.next_order())"),
        ],
    },
}


def mutate(name):
    read = scripts._read

    def read_mutated(path):
        source = read(path)
        for old, new in MUTATIONS[name].get(path.name, []):
            assert old in source, f"The mutation {name} no longer fits {path.name}"
            source = source.replace(old, new)
        return source

    scripts._read = read_mutated
