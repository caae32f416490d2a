"""Texts for the curation tests, written for them or drawn at random."""

import random

ENGLISH = (
    "The harbour was quiet when the ferry left. A few gulls followed it to the end of the breakwater, and then "
    "turned back.\nMost of the passengers stayed below, where the heaters worked and the coffee was cheap. "
    "Those who went on deck saw the town shrink behind a curtain of rain.\nIt takes two hours to reach the island "
    "in good weather. In winter the captain may have to wait for the tide before he can land."
)
FRENCH = (
    "Le port était calme quand le bateau est parti. Quelques mouettes le suivirent jusqu'au bout de la jetée, puis "
    "firent demi-tour. La plupart des passagers restèrent en bas, où le chauffage marchait et où le café ne coûtait "
    "presque rien. Il faut deux heures pour atteindre cette île par beau temps. En hiver, le capitaine doit parfois "
    "attendre la marée avant de pouvoir accoster."
)
CHINESE = (
    "渡轮离开的时候，港口十分安静。几只海鸥跟着它飞到防波堤的尽头，然后又飞了回去。大多数乘客都留在船舱里，"
    "因为那里有暖气，咖啡也很便宜。天气好的时候，到岛上需要两个小时。到了冬天，船长有时必须等待涨潮才能靠岸。"
)
# The model is unsure of these. It takes the Somali for English.
UNSURE = {
    "so": (
        "Subaxdii hore ayaan ka baxnay magaalada, waxaanan u socdaalnay tuulada ay ayeeyaday ku nooshahay. Jidku wuu "
        "dheeraa, laakiin carruurtu way faraxsanaayeen maalintii oo dhan. Markii aan gaarnay, waxay noo karisay "
        "bariis iyo hilib, kadibna shaah ayaan cabnay. Galabtii waxaan daawanay geela oo ceelka ka soo laabanaya, "
        "habeenkiina waxaan dhegeysanay sheekooyin hore."
    ),
    "zu": (
        "Umkhumbi usuke ethekwini ekuseni kakhulu, izulu lisabanda. Abagibeli abaningi bahlale ngaphakathi bephuza "
        "itiye, kodwa izingane bezifuna ukubona ulwandle nezinyoni ezindizayo. Ukaputeni usitshele ukuthi uhambo "
        "luzothatha amahora amabili uma umoya ungavunguzi kakhulu. Lapho sifika esiqhingini, abantu bakhona "
        "basamukele ngenjabulo, basinika ukudla okumnandi nendawo yokulala, futhi sahlala nabo izinsuku ezintathu "
        "ngaphambi kokubuyela ekhaya."
    ),
    "sr": (
        "Brod je krenuo iz luke u rano jutro, dok je grad još spavao. Putnici su sjedili unutra i pili čaj, a deca su"
        " trčala po palubi i gledala galebove. Kapetan nam je rekao da će put trajati dva sata ako ne bude jakog "
        "vetra. Kada smo stigli, domaćini su nas sačekali na obali i odveli do male kuće u kojoj smo ostali sve do "
        "kraja avgusta."
    ),
}

WORDS = [f"w{number}" for number in range(5000)]
IDEOGRAPHS = [chr(0x4E00 + number) for number in range(3000)]


def drawn(seed, count=200, units=WORDS):
    return random.Random(seed).choices(units, k=count)


def page(seed, ending=""):
    """Pages of one seed are near duplicates."""
    return " ".join(drawn(seed)) + ending


def jaccard(a, b):
    a, b = ({tuple(words[at : at + 5]) for at in range(len(words) - 4)} for words in (a, b))
    return len(a & b) / len(a | b)
