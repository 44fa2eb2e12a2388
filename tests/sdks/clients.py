"""One write with each real client. Retries are as they come, but without the pauses."""

import asyncio
import functools
import json
import time
import types
import urllib.request

import aiohttp
import anthropic
import botocore.config
import botocore.endpoint
import botocore.session
import elasticsearch
import github
import httpx
import httpx2
import openai
import requests
import stripe
import urllib3
from azure.core import PipelineClient
from azure.core.pipeline.policies import RetryPolicy
from azure.core.rest import HttpRequest

KEY = "made-up"


def skip_pauses(patch):
    patch.setattr(stripe, "enable_telemetry", False)
    patch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0)
    patch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0)
    patch.setattr("anthropic._base_client.INITIAL_RETRY_DELAY", 0)
    clock = types.SimpleNamespace(**{**vars(time), "sleep": lambda seconds: None})
    patch.setattr(botocore.endpoint, "time", clock)


def with_stripe(url, timeout, **options):
    client = stripe.StripeClient(
        KEY,
        base_addresses={"api": url},
        http_client=stripe.RequestsClient(timeout=timeout),
        max_network_retries=stripe.max_network_retries,
    )
    return client.v1.refunds.create({"charge": "ch_1"}, options)["id"]


def with_openai(url, timeout, **options):
    http = httpx2.Client(verify=False, follow_redirects=True)  # loading certificates is slow
    with openai.OpenAI(
        api_key=KEY, base_url=url, timeout=timeout, http_client=http, **options
    ) as client:
        return client.vector_stores.create(name="notes").id


def with_anthropic(url, timeout, **options):
    http = httpx2.Client(verify=False, follow_redirects=True)
    with anthropic.Anthropic(
        api_key=KEY, base_url=url, timeout=timeout, http_client=http, **options
    ) as client:
        return client.messages.batches.create(requests=[]).id


_botocore_session = functools.cache(botocore.session.Session)


def with_botocore(url, timeout, **options):
    client = _botocore_session().create_client(
        "sqs",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id=KEY,
        aws_secret_access_key=KEY,
        config=botocore.config.Config(read_timeout=timeout, **options),
    )
    return client.send_message(QueueUrl=f"{url}/queue", MessageBody="hello")["MessageId"]


def with_azure(url, timeout, **options):
    with PipelineClient(url, policies=[RetryPolicy(retry_backoff_factor=0, **options)]) as client:
        response = client.send_request(HttpRequest("PUT", url, json={}), read_timeout=timeout)
        response.raise_for_status()
        return response.json()["id"]


def with_pygithub(url, timeout, **options):
    with github.Github(
        base_url=url,
        auth=github.Auth.Token(KEY),
        seconds_between_requests=None,
        seconds_between_writes=None,
        lazy=True,
        **options,
    ) as client:
        client.requester._Requester__timeout = timeout  # the option takes only whole seconds
        return client.get_repo("shop/site").create_issue("Broken link")._rawData["id"]


def with_elasticsearch(url, timeout, **options):
    with elasticsearch.Elasticsearch(url, request_timeout=timeout, **options) as client:
        return client.index(index="orders", document={})["_id"]


def with_async_elasticsearch(url, timeout):
    async def index():
        async with elasticsearch.AsyncElasticsearch(url, request_timeout=timeout) as client:
            return (await client.index(index="orders", document={}))["_id"]

    return asyncio.run(index())


class BadStatus(Exception):
    def __init__(self, response):
        self.response = response


def with_urllib3(url, timeout):
    with urllib3.PoolManager() as pool:
        response = pool.request("PUT", url, json={}, timeout=timeout)
    if response.status >= 400:
        raise BadStatus(response)
    return response.json()["id"]


def with_requests(url, timeout, retries=0):
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        response = session.post(url, json={}, timeout=timeout)
    response.raise_for_status()
    return response.json()["id"]


def with_requests_and_retry(url, timeout):
    retries = urllib3.Retry(3, allowed_methods=None, status_forcelist=[500, 502, 503])
    return with_requests(url, timeout, retries)


def with_httpx(url, timeout):
    response = httpx.post(url, json={}, timeout=timeout, verify=False, follow_redirects=True)
    return response.raise_for_status().json()["id"]


def with_async_httpx(url, timeout):
    async def post():
        async with httpx.AsyncClient(timeout=timeout, verify=False) as client:
            return (await client.post(url, json={})).raise_for_status().json()["id"]

    return asyncio.run(post())


def with_aiohttp(url, timeout, method="POST"):
    async def send():
        limit = aiohttp.ClientTimeout(total=timeout)
        async with (
            aiohttp.ClientSession(timeout=limit, raise_for_status=True) as session,
            session.request(method, url, json={}) as response,
        ):
            return (await response.json())["id"]

    return asyncio.run(send())


def with_aiohttp_put(url, timeout):
    return with_aiohttp(url, timeout, "PUT")


def with_urllib(url, timeout):
    with urllib.request.build_opener().open(url, b"{}", timeout) as response:
        return json.load(response)["id"]


CLIENTS = {
    name.removeprefix("with_"): send
    for name, send in list(globals().items())
    if name.startswith("with_")
}
