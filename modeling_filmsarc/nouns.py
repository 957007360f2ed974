"""What a SigLIP or a CLIP is asked to look for in a picture, to name it with no training."""

_BY_TOPIC = """
man woman child baby boy girl couple family friends crowd selfie face hand feet eyes hair beard smile tattoo
police soldier doctor politician singer actor athlete student teacher worker chef bride fans reporter clown
dog puppy cat kitten bird horse cow pig sheep chicken duck fish shark monkey bear lion elephant rabbit mouse
squirrel snake frog spider insect butterfly dinosaur
pizza burger sandwich salad soup pasta rice bread cheese meat steak eggs fries sushi taco cake cookies chocolate
candy donut fruit vegetables breakfast dinner coffee tea beer wine cocktail soda milk bottle cup plate
car bus train truck taxi bicycle motorcycle airplane boat ship ambulance rocket tire dashboard traffic crash
road highway street sidewalk bridge tunnel station airport parking queue roadworks pothole
house apartment skyscraper church castle school classroom office factory hospital hotel restaurant bar shop
supermarket stadium gym library museum theater prison farm garden park playground pool city village ruins
kitchen bedroom bathroom toilet sink shower bed sofa chair seats table desk door window wall floor stairs mirror
lamp fridge oven shelf fence roof candle clock
sky clouds sun sunset moon stars rainbow rain storm lightning snow ice fog flood fire smoke explosion mud
beach sea lake river waterfall mountain desert forest field tree grass flowers leaves rocks
phone computer keyboard television camera headphones robot cables speaker microphone guitar piano drums
screenshot tweet meme cartoon comic drawing painting statue logo poster advertisement sign chart map calendar
newspaper magazine book letter receipt ticket menu quote handwriting homework website chat email forecast
shirt dress suit jacket jeans shoes hat glasses mask costume uniform jewelry watch makeup bag suitcase umbrella
football basketball baseball hockey tennis golf boxing running swimming skiing yoga dancing scoreboard trophy
party wedding concert protest meeting speech interview graduation funeral parade fireworks christmas halloween
birthday gift balloons toy videogame cards heart flag money gun knife tools pills cigarette bandage box
rubbish mess laundry dishes graffiti stain damage darkness
"""
_STATES = """
broken burnt dirty empty crowded flooded frozen messy rotten spilled torn wet wilted injured asleep angry crying bored
sunny cloudy tidy delicious luxury celebration error warning delay litter mould paperwork puddle blizzard wreck
"""
NOUNS = (*_BY_TOPIC.split(), *_STATES.split())
