"""An agent that knows two sidecars, one of which falters, freezes or drains."""

from harness.waiting import eventually


def test_reports_go_to_the_sidecar_that_the_worker_is_attached_to(
    start_agent, proxy, sidecar, subject
):
    agent = start_agent(proxy, sidecar)
    worker = agent.serve(subject)
    proxy.lose_reply_to("/v1/tasks")
    id = agent.do("submit", subject=subject, payload=1)["id"]
    attempt = worker.block()
    attempt.do("progress", value="halfway")
    attempt.returns("all the way")
    assert sidecar.ran_once(id) == "all the way"
    assert proxy.lost == 1
    assert proxy.carried("halfway")
    assert proxy.carried("all the way")


def test_a_report_that_went_elsewhere_still_frees_its_slot(
    start_agent, start_sidecar, proxy, sidecar, subject
):
    worker = start_agent(proxy, start_sidecar()).serve(subject)
    id = sidecar.submit(subject)
    attempt = worker.block()
    proxy.refuse("the result", 503)
    attempt.returns("the result")
    assert sidecar.ran_once(id) == "the result"
    eventually("the stop to be answered", lambda: proxy.carried("postpone"))
