import pytest

from tests.conformance.entries import ENTRIES


@pytest.fixture(params=list(ENTRIES))
def entry(request):
    return ENTRIES[request.param]
