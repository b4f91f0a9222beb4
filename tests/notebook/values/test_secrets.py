import pytest

from kaji_nb.core.secret_patterns import secret_name
from kaji_nb.core.secrets import Secrets

# Put together here, so that no scanner takes this file for a leak.
KEY = "sk-" + "proj-4bCd" * 3
RANDOM = "wJ4lrX9tnF3MI7K7mD2Ng0bPx5fiC8zQ"


def test_names():
    secret = """password DB_PASSWORD dbPass pwd api_key apiKey X-Api-Key OPENAI_KEY token hf_token TOKEN_2
        client_secret aws_secret_access_key credentials Authorization conn_str private_key_pem"""
    ordinary = """key keys sort_key tokens tokenizer max_tokens token_ids eos_token pass_rate passengers
        author secretary credit password_length credentials_path monkey"""
    assert list(filter(secret_name, secret.split() + ordinary.split())) == secret.split()


@pytest.mark.parametrize(
    "source",
    [
        "password = 'tiger77'",
        'password: str = "tiger77"',
        "password = '''tiger77'''",
        "token = b'tiger77'",
        "conn = dict(user='bob', passwd='tiger77')",
        "config = {'db': [{'password': 'tiger77', 'port': 1}]}",
        "credentials = {'user': 'bob', 'phrase': 'tiger77'}\nprint(credentials['phrase'] * 0)",
        "options = dict(auth=('bob', 'tiger77'))",
        "headers = [('Authorization', 'Bearer tiger77tiger77')]",
        "url = 'postgresql://bob:tiger77@db/sales'\nurl",
        "link = 'https://example.org/?api_key=tiger77&x=1'",
        "odbc = 'Server=db;Pwd=tiger77;'",
        "import os\nsecret = os.environ.get('NOT_SET', 'tiger77')\nprint(secret)",
        "import os\nx = os.getenv('NO_API_KEY', 'tiger77')",
        "%env A_PASSWORD=tiger77\n!true --password tiger77\nimport os; del os.environ['A_PASSWORD']",
        "password = 'tiger' + '77'\nprint('It is', password)\ncopy = password\nraise KeyError(password)",
        "secret = 'tiger77'\nprint(secret)\ndel secret",
        "import types\nc = types.SimpleNamespace(api_key='tiger' + '77')\nc.api_key",
        "def connect(password='tiger77'): pass",
        "import pandas as pd\ndf = pd.DataFrame({'password': ['tiger' + '77']})\nrow = df.iloc[0]\ndf",
        "print('pass' + 'word: tiger' + '77')",
        f"value = '{KEY}'\nthings = ['x' * 140 + ' ' + value]\nthings",
        f"blob = {{'x': '{RANDOM}'}}",
        "pem = '-----BEGIN RSA PRIVATE KEY-----\\ntiger77\\n-----END RSA PRIVATE KEY-----'",
    ],
)
def test_a_secret_is_shown_nowhere(bench, source):
    result = bench.run(source)
    assert result.success or "raise" in source
    names = " ".join(f"`{name}`" for name in bench.shell.user_ns if name not in bench.shell.user_ns_hidden)
    shown = bench.gather().event.text + bench.gather(names).event.text + str(bench.activity.last_failure())
    assert "In [1]" in shown
    assert not [part for part in ("tiger77", KEY[:12], RANDOM[:12]) if part in shown]


def test_a_secret_variable_is_not_even_listed(bench):
    bench.put(api_key="tiger", value=KEY, key=RANDOM[:20], rate=2)
    for share in ("all", "schema"):
        event = bench.gather(share=share).event
        assert event.summary == "rate" and event.text.count("\n- ") == 1


@pytest.mark.parametrize(
    "code",
    [
        "connect(user=user, password=password)",
        "password = getpass()",
        "api_key = os.environ['OPENAI_API_KEY']",
        "token = next(tokens)\nif token == 'the': pass",
        "for token in tokens:\n    print(token)",
        "def f(token: str, password=None): ...",
        "df.sort_values(key='region')[['password', 'name']]",
        "url = f'postgresql://{user}:{password}@db'",
        "commit = '9fceb02d0ae598e95dc970b74767f19372d61af8'",
        "pd.read_csv('data/Sales2024/RegionNorth_QuarterOne_final.csv')",
        "task = 'risk-assessment-of-the-northern-region'",
    ],
)
def test_ordinary_code_is_untouched(code):
    assert Secrets().mask(code, code=True) == code


def test_an_ordinary_word_in_a_token_is_not_masked_elsewhere(bench):
    bench.put(token="sales", pwd="/home")
    bench.run("print('sales are in /home')")
    assert "Output:\nsales are in /home" in bench.tell()
