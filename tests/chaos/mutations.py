"""Takes a guard out of the Lua, to show that the checker notices."""

from apexq.store import scripts

MUTATIONS = {
    "fencing": {
        "leases.lua": [
            (
                "leases.commit(lease, id, outcome)\n    end",
                "leases.commit({steps = {id}}, id, outcome)\n    end",
            ),
            (
                "  leases.drop(token)\n  db.write",
                "  db.write('ZREM', key.expiries, token)\n  db.write",
            ),
        ],
    },
    "throttles": {"throttles/gates.lua": [("limits.take(gate)", "")]},
    "kept-quota": {
        "shares.lua": [
            ("call.state.limits.kept_for_schedules or 0", "0"),
            ("totals.ready_runs or 0", "0"),
        ]
    },
    "slot-turns": {"batches/flex.lua": [("(slot_owners[line.owner] or 0) == 0", "true")]},
    "stuck-slots": {"batches/slots.lua": [("not can_use_slot(job)", "false")]},
    "memory": {"pressure.lua": [("if max > 0 and used >", "if false and used >")]},
    "fire-guard": {
        "fire.lua": [("trigger.revision == fire.revision", "true")],
        "firing.lua": [
            ("if may_have_fired and", "if false and"),
            ("trigger.id .. db.as_text(fire.time)", "trigger.id .. call.nonce()"),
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
