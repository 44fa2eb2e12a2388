from wal_gateway.store.schema import NEAR_RECORDS


def test_an_actions_records_are_found_however_far_they_are_from_its_intent(site):
    gateway = site.gateway()

    @gateway.tool
    def outer(contexts):
        for number in range(contexts):
            run.add_context(f"note-{number}", "text")

    with gateway.run() as run:
        for contexts in range(NEAR_RECORDS + 2):
            outer(contexts)

    with site.store() as store, store.read() as view:
        rows = [(seq, action) for seq, action, _, _ in view.tables.records() if action]
        assert {NEAR_RECORDS, NEAR_RECORDS + 1} <= {seq - action for seq, action in rows}
        for action in {action for _, action in rows}:
            expected = [seq for seq, its_action in rows if its_action == action]
            assert [record.seq for record in view.records_of(action)] == expected
            assert sorted(view.stored_of([action], after=action)) == expected[1:]
