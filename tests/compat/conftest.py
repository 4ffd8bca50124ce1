import pytest
from samples import releases


@pytest.fixture(params=releases(), ids=str)
def release(request):
    return request.param
