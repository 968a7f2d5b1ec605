from kuik.copies.changes import with_completion
from kuik.copies.image import CopyState
from tests.kuik.copies.known import stored


def test_signatures_stay_due_when_a_source_offers_a_missing_platform_for_a_while():
    offered = with_completion(stored(state=CopyState.LACKS_REFERRERS), can_be_completed=True)
    assert offered.state is CopyState.CAN_BE_COMPLETED
    assert with_completion(offered, can_be_completed=False).state is CopyState.LACKS_REFERRERS
