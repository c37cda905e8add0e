"""A script's images and files are listed in its result, and each has an address of its own."""

import json

from tests.pictures import BLOCK, LABEL, PNG


def test_attachments_are_served_as_bytes_and_never_as_a_page(server):
    run = server.new_run()
    code = f"attach({json.dumps(BLOCK)}); attach('<script>1</script>', 'é.html')"
    result = server.post(f"{run}/scripts", {"code": code}).json()
    assert len(json.dumps(result)) < 1000
    assert server.get(f"{run}/scripts")["scripts"][0]["attachments"] == result["attachments"]
    image, page = (server.http.get(f"{run}/attachments/{each['id']}") for each in result["attachments"])
    assert (image.content, image.headers["content-type"]) == (PNG, "image/png")
    assert page.headers["content-type"] == "application/octet-stream"
    assert page.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9.html"
    assert server.http.get(f"{run}/attachments/unknown").status_code == 404
    assert LABEL in server.post(f"{run}/scripts", {"code": f"({json.dumps(BLOCK)})"}).json()["text"]
