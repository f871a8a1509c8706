from urllib.parse import urlsplit

import pytest
from example_projects import copy_example
from support import write


class DjangoProject:
    """The example project, in a folder of the test's own."""

    def __init__(self, folder, python):
        self.folder, self._python = folder, python
        copy_example("django_shop", folder)

    def write(self, name, source):
        write(self.folder / name, source)

    def set(self, *lines):
        with (self.folder / "settings.py").open("a") as settings:
            settings.writelines(f"{line}\n" for line in lines)

    def use_postgres(self, url, **more):
        parts = urlsplit(url)
        database = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": parts.path[1:],
            "USER": parts.username,
            "PASSWORD": parts.password,
            "HOST": parts.hostname,
            "PORT": parts.port,
        }
        self.set(f"DATABASES['default'] = {database | more!r}")

    def start(self, *arguments, **options):
        return self._python(self.folder / "manage.py", *arguments, **options)

    def manage(self, *arguments, code=0, **options):
        program = self.start(*arguments, **options)
        assert program.wait() == code, program.out + program.err
        return program

    def run(self, source):
        """Run a script with Django set up and migrated."""
        self.write("scenario.py", source)
        start = "from django.core.management import call_command as call; call('migrate', verbosity=0)"
        return self.manage("shell", "-v0", "-c", f"{start}; import scenario")


@pytest.fixture
def project(tmp_path, python):
    pytest.importorskip("django")
    return DjangoProject(tmp_path, python)


@pytest.fixture(params=["sqlite", "postgres"])
def project_on_each(request, project):
    if request.param == "postgres":
        project.use_postgres(request.getfixturevalue("postgres_url"))
    return project
