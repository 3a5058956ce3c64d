import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from cliptune.heads import Span, discriminant, ridge_discriminant


@given(st.integers(1, 90), st.integers(1, 150), st.sampled_from([0, 1e-7, 1]))
def test_coordinates_keep_all_products_even_of_near_copies(count, width, spread):
    generator = torch.Generator().manual_seed(count)
    features = F.normalize(1 + spread * torch.randn(count, width, generator=generator))
    span = Span(width, torch.device("cpu"))
    parts = [span.add(part) for part in features.split(7)]
    rows = torch.cat([F.pad(part, (0, parts[-1].shape[1] - part.shape[1])) for part in parts])
    assert rows.shape[1] <= width
    assert_close(rows @ rows.T, features @ features.T)


@given(st.integers(2, 30))
def test_the_ridge_discriminant_is_that_of_its_covariance(count):
    generator = torch.Generator().manual_seed(count)
    means, residuals = (torch.randn(n, 12, generator=generator).double() for n in (3, count))
    spread = residuals.T.cov()
    covariance = ((count - 1) * spread + spread.trace() * torch.eye(12)) / 12
    normal = torch.distributions.MultivariateNormal(means, covariance)
    expected = normal.log_prob(residuals[:, None]).log_softmax(1)
    for head in (ridge_discriminant(means, residuals), discriminant(means, covariance)):
        assert_close(head(residuals).log_softmax(1), expected, atol=1e-5, rtol=1e-5)
