"""The classes of English words by which an answer is read. In another language, the judge is asked more."""

from rlmf.judge.words import MONTHS


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ARTICLES = _set("a an the")
COPULAS = _set("is are was were be been s")
PREPOSITIONS = _set("of in on at to for from by with as")
GUESSES = _set("maybe perhaps possibly probably guess")
HEDGES = _set("maybe perhaps possibly probably likely might could may either alternatively")
# These add nothing to an answer.
FILLERS = (
    ARTICLES
    | COPULAS
    | PREPOSITIONS
    | HEDGES
    | _set(
        "it its that this these those there he she they his her their i my we you has have had do does did will would "
        "must should can so thus therefore hence then well sure yes ok okay hmm um certainly definitely clearly course "
        "indeed actually really fact most quite think believe guess say recall know seems answer correct right final "
        "option choice letter choose pick select go get called named known name located about around approximately "
        "roughly exactly ai some others now today"
    )
)
WRONG = _set("wrong incorrect false mistaken")
NEGATORS = WRONG | _set("not no never neither nor wrongly incorrectly mistakenly doubt unlikely")
CONTRASTS = _set("but however yet actually really fact instead others now")
OPENS_A_CLAUSE = _set("but however yet although though while whereas because since which whose")
# What follows these is something to compare the answer with.
ASIDES = _set("than unlike besides except instead despite near after before if unless whether")
# With one of these, a name is another's: Guinea and New Guinea.
TELLS_APART = _set(
    "new old north south east west northern southern eastern western central upper lower great greater little"
)
POLITIES = _set("republic kingdom state city commonwealth federation principality")
# A question with one of these asks for a place, for a person, or for several things.
PLACES = _set("where country state city capital town continent island province county region nation territory")
PEOPLE = _set("who whom whose")
SEVERAL = _set("where are were names members cast list some all and teams countries 2 3 4 5 6 7")
IN_A_LIST = ARTICLES | HEDGES | _set("or and else it is was be even in")
LEADS = ARTICLES | COPULAS
NOT_NAMES = NEGATORS | ASIDES | OPENS_A_CLAUSE | _set("and or both only also") | frozenset(MONTHS)
