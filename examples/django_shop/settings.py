from pathlib import Path

BASE_DIR = Path(__file__).resolve().parent
SECRET_KEY = "for this example only"
DEBUG = True
ROOT_URLCONF = "shop.views"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = ["runner.contrib.django", "shop"]

# With PostgreSQL here, the jobs are kept in the same database.
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "db.sqlite3"}}
