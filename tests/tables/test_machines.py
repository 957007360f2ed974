"""Machines that differ from a developer's: a container's CPU quota, a read-only cache, and no root certificates."""

import os
import shutil
import ssl

import certifi
import pytest
import torch
from helpers import plain_image, run

from modeling_filmsarc import download
from modeling_filmsarc.errors import NetworkError
from modeling_filmsarc.images import read_image_file
from modeling_filmsarc.inference import hardware
from modeling_filmsarc.post import Post
from modeling_filmsarc.tables.files import store_in_cache
from modeling_filmsarc.tables.images import check_images


def test_torch_keeps_to_a_containers_quota_unless_the_user_says_otherwise(monkeypatch):
    monkeypatch.setattr(hardware, "cpu_count", lambda: 2)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    hardware.limit_torch_threads()
    assert hardware.count_threads() == 3
    monkeypatch.delenv("OMP_NUM_THREADS")
    hardware.limit_torch_threads()
    assert os.environ["OMP_NUM_THREADS"] == "2"


def test_a_gpu_that_torch_has_no_kernels_for_leaves_the_model_on_the_cpu(monkeypatch, request):
    hardware.has_accelerator.cache_clear()
    request.addfinalizer(hardware.has_accelerator.cache_clear)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: "cuda:99")
    assert hardware.resolve_device(None).type == "cpu"


def test_a_damaged_or_read_only_cache_costs_only_a_download(web, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path))
    web.files = dict.fromkeys("ab", image := plain_image(size=(200, 200), kind="BMP"))

    def downloads(name):
        web.requests.clear()
        check_images([post := Post(image=f"{web.url}/{name}")])
        assert read_image_file(post.image) == read_image_file(store_in_cache(image)) == image
        return len(web.requests)

    assert [downloads("a"), downloads("a")] == [1, 0]
    for path in (*tmp_path.rglob("*.val"), *tmp_path.glob("filmsarc/embedded/*")):
        path.write_bytes(path.read_bytes()[:-900] + bytes(900))
    assert [downloads("a"), downloads("a")] == [1, 0]
    (blocked := tmp_path / "a file").touch()  # permissions would not stop root
    monkeypatch.setenv("HF_DATASETS_CACHE", str(blocked))
    assert [downloads("b"), downloads("b")] == [1, 1]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_https_needs_no_root_certificates_of_the_systems_and_is_still_checked(web, tmp_path, monkeypatch, request):
    key, root = tmp_path / "key.pem", tmp_path / "root.pem"
    kind = "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    run("openssl", "req", *kind, "-keyout", key, "-out", root)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(root, key)
    web.server.socket = context.wrap_socket(web.server.socket, server_side=True)
    web.files["a"], url = b"content", web.url.replace("http", "https") + "/a"
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    request.addfinalizer(download._ssl_context.cache_clear)
    download._ssl_context.cache_clear()
    with pytest.raises(NetworkError, match="CERTIFICATE_VERIFY_FAILED"):
        download.download(url)
    monkeypatch.setattr(certifi, "where", lambda: str(root))
    download._ssl_context.cache_clear()
    assert download.download(url).content == b"content"
