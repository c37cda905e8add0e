"""An image is attached on every host. How each passes it on is tested with that host."""

import json

from tests.pictures import BLOCK, PNG
from tests.suite.languages import Script
from tests.suite.scenarios import scenario


@scenario()
async def test_an_image_that_was_attached_before_a_pause_comes_with_the_result(host):
    image = json.dumps(BLOCK)
    paused = await host.run(
        Script(
            js=f'attach(await tools.echo({{v: {image}}}), "dot.png"); await tools.gated({{n: 1}})',
            py=f'attach(await tools.echo(v={image}), "dot.png"); await tools.gated(n=1)',
        )
    )
    reply = await host.resume(approve=[paused.call.id])
    assert (reply.done, reply.notes) == (10, [f"Attached: dot.png (image/png, {len(PNG):,} bytes)."])
