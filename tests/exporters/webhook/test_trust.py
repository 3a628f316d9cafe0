"""Which authorities the HTTP plugins trust."""

import ssl
import sys

import pytest

from aioopenfeature.exporters import WebhookExporter
from tests.exporters.webhook.sending import send
from tests.support.http import HttpStub

pytest.importorskip("httpx2")
trustme = pytest.importorskip("trustme")
pytestmark = pytest.mark.anyio


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps authorities in a directory")
@pytest.mark.parametrize("issuer", ["system", "company", "stranger"])
async def test_a_companys_file_is_trusted_beside_the_systems_directory(
    tmp_path, monkeypatch, issuer
):
    authorities = {
        "system": trustme.CA(organization_name="System", organization_unit_name="Roots"),
        "company": trustme.CA(),
        "stranger": trustme.CA(),
    }
    # OpenSSL finds an authority by the hash of its name, which `openssl x509 -hash` prints.
    authorities["system"].cert_pem.write_to_path(tmp_path / "7714c04b.0")
    authorities["company"].cert_pem.write_to_path(tmp_path / "company.pem")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authorities[issuer].issue_cert("127.0.0.1").configure_cert(tls)
    with HttpStub(tls=tls) as stub:
        stats = await send(WebhookExporter(stub.url), "one", retry_for=0)
    assert stats.delivered == len(stub.requests) == (issuer != "stranger")
