"""What an op is within its family. The dialects spell these alike, but for case and underscores."""

from ckptscope.model.facts import Trait

TRAITS = {
    "identityn|functional|sequential|model": Trait.TUPLE,
    "tensor(list|array).*|sequence(at|construct)|splittosequence": Trait.PACKING,
    "(spacetobatch|batchtospace)nd": Trait.PACKING,
    "timedistributed": Trait.STEPS,
    r"mask\..*": Trait.MASK,
    "decode(jpeg|andcropjpeg|png|gif|bmp|image|wav)": Trait.DECODER,
    ".*nonmaxsuppression.*|.*detectionpostprocess": Trait.SUPPRESSION,
    "readfile": Trait.FILE,
    r"(reduce)?mean(\.dim)?": Trait.MEAN,
    "r?sqrt": Trait.ROOT,
    r"pow(\..*)?": Trait.POWER,
    "erfc?": Trait.ERF,
    "tanh": Trait.TANH,
    "sigmoid|logistic": Trait.SIGMOID,
    "isnan": Trait.NAN_TEST,
    ".*batchnorm.*": Trait.BATCH_NORM,
    "random.*|.*multinomial|bernoulli|truncatednormal|timestamp": Trait.VARYING,
}
