"""The words that show a file's name to be an activity, and not a person, a place or a day."""

import re
from unicodedata import normalize

_WORDS = {
    "English": r"""\w{3,}ing walks? runs? jog sprint sit seated stand lie lay lying
        sleep nap rest idle still stationary static active (in)?activity (up|down)?stairs? steps?
        climb ascent descent (up|down)hill cycle bike bicycle ride drive car bus train tram subway
        metro elevator lift escalator swim row hike ski skate dance yoga jumps? hop skip falls?
        squats? lunges? (push|pull|sit)ups? bench press deadlift curls? plank treadmill exercise
        workout eat drink read write type talk cook wave shake football soccer tennis golf
        up down fast slow brisk""",
    "German": """gehen laufen rennen joggen sitzen stehen liegen schlafen springen ruhe
        treppen?(steigen)? (rad|fahrrad|auto)?fahren fahrrad""",
    "Dutch": "(hard|trap)?lopen wandelen zitten staan liggen slapen fietsen",
    "French": """marcher? courir course assise? debout couche allonge dormir sauter repos velo
        escaliers?""",
    "Spanish and Portuguese": """caminar caminando caminhar caminhando andar andando correr
        corriendo correndo corrida sentado parado acostado deitado saltar reposo bicicleta
        escaleras? escadas?""",
    "Italian": "camminare camminata correre corsa seduto fermo sdraiato scale",
    "Russian": "ходьба бег сидя стоя лежа покои лестница велосипед",
    "Chinese and Japanese": r"\w*[走跑歩步坐座站躺楼階骑]\w*",
}
_ACTIVITY = re.compile("|".join(" ".join(_WORDS.values()).split()))


def is_activity_word(word: str) -> bool:
    """Return whether a word, in any case and with or without accents, describes an activity."""
    plain = re.sub("[\u0300-\u036f]", "", normalize("NFKD", word.casefold()))
    return bool(_ACTIVITY.fullmatch(plain))
