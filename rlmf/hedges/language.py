"""The commonest words of some languages. They are no names, so they lose their capital after a hedge."""

from rlmf.text.words import word_set

_COMMON = {
    "en": "the of and to is are was were it that this with for from by he she they you his her has have had not be at "
    "which who what where when how its it's or but will can would there their yes your than into about in on an",
    "es": "el la los las de del es son fue era está están un una y que en por para con su se sí cuál qué quién tiene",
    "fr": "le la les de des du est sont était été un une et que qui dans pour avec il elle ne pas sur au en oui je",
    "de": "der die das den dem des ist sind wurde ein eine und nicht von mit für auf im in an zu sich es er sie ja "
    "nein ich liegt",
    "it": "il lo la gli le di del della è sono era fu un una che per con non si in nel sì qual e",
    "pt": "os da do das dos de é são foi era um uma que em para com não na se sim qual e",
    "nl": "de het een van zijn werd en niet voor op in dat ik hij ze ja nee wat hoofdstad",
    "sv": "är och att det ett som på inte av för var jag nej",
    "da": "er og det et som på ikke af av til var jeg nej nei",
    "pl": "jest są był była się nie że w z na oraz tak jaka",
    "cs": "je jsou byl byla se že v z na ano není",
    "ro": "este sunt fost și în cu pe nu este o",
    "tr": "bir ve bu için ile değil evet hay\u0131r olarak nedir",
    "id": "adalah yang dan di ini itu dengan untuk tidak dari apa",
    "fi": "on ja ei oli että ovat se hän mikä kyllä",
    "hu": "az és egy hogy nem volt igen",
    "vi": "là của và không có được một những",
}
_WORDS = {language: word_set(words) for language, words in _COMMON.items()}


def is_common_in(word: str, language: str) -> bool:
    return word in _WORDS.get(language, ())
