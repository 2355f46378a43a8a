"""The two-prompt test as a probe."""

from rlmf.evaluation.knowing import summarise, take_the_test
from rlmf.metrics.findings import Findings
from rlmf.probes.bench import Bench
from rlmf.probes.settings import KnowsSettings


def probe_knows(bench: Bench, settings: KnowsSettings) -> Findings:
    questions = bench.held_out(settings)
    bench.subject.check_it_gives_odds()
    trials = take_the_test(bench.subject, bench.judge, questions, settings, bench.system)
    return bench.finish(settings, trials, summarise(trials, settings.correction, "two prompts"))
