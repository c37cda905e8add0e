"""`forkpoint warm`."""

import click

from forkpoint.cli.terminal import say
from forkpoint.driver.world import warm
from forkpoint.errors import MissingExtraError
from forkpoint.languages.registry import LANGUAGES


@click.command("warm")
@click.argument("languages", nargs=-1, type=click.Choice(LANGUAGES), metavar="[LANGUAGE]...")
def command(languages: tuple[str, ...]) -> None:
    """Compile the engines now, so that no script has to wait for that.

    LANGUAGE is javascript or python. By default, each that is installed. The result is kept in the user's
    cache folder, or in FORKPOINT_CACHE_DIR.
    """
    for language in languages or LANGUAGES:
        try:
            warm(language, say)
        except MissingExtraError as error:
            if languages:
                raise
            say(f"Skipped {language}. {error}")
        else:
            print(f"{language} is ready.", flush=True)
