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
    "throttles": {"claims.lua": [("throttles.take(permits, lines.of(job))", "")]},
    "kept-quota": {"shares.lua": [("call.state.limits.kept_for_schedules or 0", "0")]},
    "slot-turns": {"queues/flex.lua": [("db.text(key.slots_held, party) and 1 or 0", "0")]},
    "stuck-slots": {"slot.lua": [("      free_one_that_is_stuck()\n", "")]},
    "memory": {"pressure.lua": [("if max > 0 and used >", "if false and used >")]},
    "fire-guard": {
        "fire.lua": [
            ("trigger.revision == fire.revision", "true"),
            ("if may_have_fired and", "if false and"),
            ("trigger.id .. db.as_text(fire.time)", "db.as_text(counters.next_order())"),
        ],
    },
}


def mutate(name):
    read = scripts._read

    def read_mutated(path):
        source = read(path)
        for file, changes in MUTATIONS[name].items():
            for old, new in changes if path.match(file) else ():
                assert old in source, f"The mutation {name} no longer fits {file}"
                source = source.replace(old, new)
        return source

    scripts._read = read_mutated
