"""The tuning benchmark's sets of problems.

UNSEEN was written after the method was designed. DEVELOPMENT guided the design, as did UNITS for
features of very different scales. HELD_OUT and FURTHER guided only the priors. The ablation uses
all sets. A problem's name starts with its data set, and "a<b" means target a with source b.
"""

from tuning_problems import (
    MultiTargetProblem,
    TargetProblem,
    load_cancer_pools,
    load_diabetes_pools,
    load_digit_pools,
    load_wine_pools,
    make_amazon_sampler,
    make_gaussian_sampler,
    make_mnist_sampler,
    make_multi_target_sampler,
    make_partition_sampler,
    make_real_sampler,
    make_table_sampler,
    rescale_features,
)


def build_target_problems(*rows):
    """Return a `TargetProblem` for each of `rows`. An integer size applies to both classes."""
    return [
        TargetProblem(
            name, relation, size if isinstance(size, tuple) else (size, size), source_size, sampler
        )
        for name, relation, size, source_size, sampler in rows
    ]


DEVELOPMENT = build_target_problems(
    ("amazon books<dvd", "related", 10, 300, make_amazon_sampler("books", "dvd")),
    ("amazon elec<kitchen", "related", 25, 300, make_amazon_sampler("elec", "kitchen")),
    ("amazon kitchen<books", "related", 100, 300, make_amazon_sampler("kitchen", "books")),
    ("amazon dvd<elec", "opposed", 50, 300, make_amazon_sampler("dvd", "elec")),
    (
        "amazon kitchen<shuffled",
        "unrelated",
        25,
        300,
        make_amazon_sampler("kitchen", "dvd", shuffled=True),
    ),
    (
        "amazon elec<three",
        "related",
        25,
        100,
        make_amazon_sampler("elec", "books", "dvd", "kitchen"),
    ),
    ("mnist noisy 1v4<7v9", "related", 10, 200, make_mnist_sampler("14", "79", noise=1.0)),
    ("mnist 4v9<4v7", "related", 25, 200, make_mnist_sampler("49", "47")),
    ("mnist 3v5<8v5", "related", 50, 200, make_mnist_sampler("35", "85")),
    ("mnist 7v9<7v4", "opposed", 15, 200, make_mnist_sampler("79", "74")),
    ("mnist 5v8<0v1", "unrelated", 10, 200, make_mnist_sampler("58", "01")),
    ("mnist 3v8<6v7", "unrelated", 100, 200, make_mnist_sampler("38", "67")),
    ("mnist noisy 2v3<2v3", "related", 25, 200, make_mnist_sampler("23", "23", noise=0.7)),
    ("mnist rare 5v3<6v8", "related", (10, 90), 200, make_mnist_sampler("53", "68")),
    ("amazon elec<books", "related", 10, 300, make_amazon_sampler("elec", "books")),
    ("amazon dvd<kitchen", "related", 15, 300, make_amazon_sampler("dvd", "kitchen")),
    (
        "amazon books<shuffled",
        "unrelated",
        10,
        200,
        make_amazon_sampler("books", "kitchen", shuffled=True),
    ),
    ("mnist noisy 7v9<7v4", "related", 20, 200, make_mnist_sampler("79", "74", noise=1.0)),
    ("digits 3v9<0v4", "unrelated", 20, 120, make_real_sampler(load_digit_pools, "39", "04")),
    (
        "digits 1v2<1v2",
        "related",
        10,
        60,
        make_real_sampler(load_digit_pools, "12", "12", noise=8.0),
    ),
    ("gauss 1 weak", "related", 10, 200, make_gaussian_sampler(60, [1.0], 0.8)),
    ("gauss 0 faint", "unrelated", 20, 200, make_gaussian_sampler(30, [0.0], 0.8)),
    ("gauss 0.9", "related", 10, 200, make_gaussian_sampler(100, [0.9])),
    ("gauss 0.5", "related", 50, 400, make_gaussian_sampler(200, [0.5])),
    ("gauss 0", "unrelated", 10, 200, make_gaussian_sampler(100, [0.0])),
    ("gauss 0 wide", "unrelated", 25, 100, make_gaussian_sampler(500, [0.0], norm=2)),
    ("gauss -0.8", "opposed", 25, 200, make_gaussian_sampler(100, [0.8])),
    (
        "gauss toeplitz 0.8",
        "related",
        25,
        200,
        make_gaussian_sampler(100, [0.8], 0.7, toeplitz=0.85),
    ),
    (
        "gauss toeplitz 0",
        "unrelated",
        50,
        200,
        make_gaussian_sampler(100, [0.0], 0.8, toeplitz=0.7),
    ),
    ("gauss narrow 0.7", "related", 15, 100, make_gaussian_sampler(8, [0.7], 1.0, toeplitz=0.5)),
    (
        "gauss spread 0.7",
        "related",
        (60, 20),
        200,
        make_gaussian_sampler(100, [0.7], 2, std_ratio=2),
    ),
    ("gauss units 0.8", "related", 25, 100, make_gaussian_sampler(20, [0.8], decades=3)),
    ("gauss units 0", "unrelated", 50, 100, make_gaussian_sampler(10, [0.0], decades=2)),
    ("gauss five sources", "mixed", 25, 60, make_gaussian_sampler(100, [0.9, -0.8, 0, 0, 0.4])),
    ("gauss twenty alike", "related", 15, 15, make_gaussian_sampler(60, [0.8] * 20, 1.2)),
    ("gauss twenty apart", "unrelated", 25, 25, make_gaussian_sampler(60, [0.0] * 20)),
)
DEVELOPMENT += [
    MultiTargetProblem("landmine 40", 40, make_table_sampler("landmine")),
    MultiTargetProblem("office 4v9 20", 20, make_table_sampler("office_4v9")),
    MultiTargetProblem("office 6v7 40", 40, make_table_sampler("office_6v7")),
    MultiTargetProblem("office 4v9 12", 12, make_table_sampler("office_4v9")),
    MultiTargetProblem("office 6v7 16", 16, make_table_sampler("office_6v7")),
    MultiTargetProblem("peers alike", 20, make_multi_target_sampler(30, [0.9] * 20, 1.0)),
    MultiTargetProblem(
        "peers moved", 20, make_multi_target_sampler(30, [0.8] * 12, 1.2, offset=1.0)
    ),
    MultiTargetProblem(
        "peers two camps", 30, make_multi_target_sampler(30, [0.9, 0.9, -0.9] * 4, 1.2)
    ),
]

HELD_OUT = build_target_problems(
    ("amazon dvd<books", "related", 25, 400, make_amazon_sampler("dvd", "books")),
    ("amazon kitchen<elec", "related", 10, 400, make_amazon_sampler("kitchen", "elec")),
    ("amazon books<kitchen", "related", 50, 200, make_amazon_sampler("books", "kitchen")),
    ("amazon elec<dvd", "opposed", 100, 400, make_amazon_sampler("elec", "dvd")),
    ("amazon books<elec", "opposed", 25, 400, make_amazon_sampler("books", "elec")),
    (
        "amazon elec<shuffled",
        "unrelated",
        50,
        200,
        make_amazon_sampler("elec", "books", shuffled=True),
    ),
    (
        "amazon rare dvd<two",
        "related",
        (15, 60),
        150,
        make_amazon_sampler("dvd", "books", "kitchen"),
    ),
    ("mnist noisy 3v8<5v8", "related", 25, 300, make_mnist_sampler("38", "58", noise=1.0)),
    ("mnist 5v6<3v6", "related", 10, 300, make_mnist_sampler("56", "36")),
    ("mnist 2v8<2v3", "related", 100, 300, make_mnist_sampler("28", "23")),
    ("mnist noisy 9v4<7v4", "opposed", 50, 300, make_mnist_sampler("94", "74", noise=0.5)),
    ("mnist 4v9<2v6", "unrelated", 25, 300, make_mnist_sampler("49", "26")),
    ("mnist 2v7<shuffled", "unrelated", 10, 300, make_mnist_sampler("27", "35", shuffled=True)),
    (
        "digits 8v9<3v9",
        "related",
        10,
        80,
        make_real_sampler(load_digit_pools, "89", "39", noise=3.0),
    ),
    ("digits 1v8<0v6", "unrelated", 25, 150, make_real_sampler(load_digit_pools, "18", "06")),
    ("cancer raw scales", "opposed", 25, 80, make_real_sampler(load_cancer_pools, "01", "01")),
    ("gauss 0.7", "related", 25, 500, make_gaussian_sampler(256, [0.7], 2)),
    ("gauss 1", "related", 100, 300, make_gaussian_sampler(150, [1.0], 1)),
    ("gauss 0 weak", "unrelated", 15, 300, make_gaussian_sampler(50, [0.0], 1)),
    ("gauss -0.95", "opposed", 10, 150, make_gaussian_sampler(300, [0.95], 2)),
    (
        "gauss toeplitz -0.6",
        "opposed",
        50,
        300,
        make_gaussian_sampler(200, [0.6], 0.6, toeplitz=0.9),
    ),
    ("gauss toeplitz 0.2", "unrelated", 25, 150, make_gaussian_sampler(40, [0.2], 1, toeplitz=0.5)),
    ("gauss plane", "unrelated", 10, 100, make_gaussian_sampler(2, [0.0], 1)),
    ("gauss nine sources", "mixed", 30, 40, make_gaussian_sampler(120, [0.8, 0, -0.6] * 3)),
)
HELD_OUT += [
    MultiTargetProblem("landmine 80", 80, make_table_sampler("landmine")),
    MultiTargetProblem("landmine 160", 160, make_table_sampler("landmine")),
    MultiTargetProblem("office 4v9 10", 10, make_table_sampler("office_4v9")),
    MultiTargetProblem("office 6v7 20", 20, make_table_sampler("office_6v7")),
    MultiTargetProblem(
        "peers one opposed", 24, make_multi_target_sampler(40, [0.85] * 15 + [-0.85], 1.3)
    ),
    MultiTargetProblem("peers apart", 30, make_multi_target_sampler(20, [0.0] * 10, 1.2)),
]

# All of these have few samples, which makes calibration hardest.
FURTHER = build_target_problems(
    ("amazon kitchen<dvd", "related", 12, 200, make_amazon_sampler("kitchen", "dvd")),
    (
        "amazon books<three",
        "related",
        20,
        60,
        make_amazon_sampler("books", "dvd", "elec", "kitchen"),
    ),
    (
        "amazon dvd<shuffled",
        "unrelated",
        15,
        150,
        make_amazon_sampler("dvd", "elec", shuffled=True),
    ),
    ("amazon kitchen<books", "opposed", 20, 150, make_amazon_sampler("kitchen", "books")),
    ("mnist 3v9<8v9", "related", 12, 100, make_mnist_sampler("39", "89")),
    ("mnist noisy 0v6<1v7", "unrelated", 15, 100, make_mnist_sampler("06", "17", noise=1.2)),
    (
        "digits 5v9<5v3",
        "related",
        10,
        60,
        make_real_sampler(load_digit_pools, "59", "53", noise=6.0),
    ),
    (
        "digits 4v7<shuffled",
        "unrelated",
        12,
        80,
        make_real_sampler(load_digit_pools, "47", "26", shuffled=True),
    ),
    ("cancer small", "related", 10, 60, make_real_sampler(load_cancer_pools, "01", "01")),
    ("gauss 0.6 faint", "related", 12, 150, make_gaussian_sampler(40, [0.6], 0.7)),
    ("gauss 0 narrow", "unrelated", 15, 100, make_gaussian_sampler(5, [0.0], 0.7)),
    ("gauss spread 0.4", "related", 15, 100, make_gaussian_sampler(30, [0.4], 1.2, std_ratio=1.5)),
)
FURTHER += [
    MultiTargetProblem("landmine 30", 30, make_table_sampler("landmine")),
    MultiTargetProblem("office 4v9 16", 16, make_table_sampler("office_4v9")),
    MultiTargetProblem("office 6v7 12", 12, make_table_sampler("office_6v7")),
    MultiTargetProblem("peers few", 16, make_multi_target_sampler(25, [0.7] * 5, 1.0)),
]

UNITS = build_target_problems(
    ("cancer 20", "related", 20, 100, make_real_sampler(load_cancer_pools, "01", "01")),
    (
        "cancer shuffled",
        "unrelated",
        15,
        60,
        make_real_sampler(load_cancer_pools, "01", "01", shuffled=True),
    ),
    ("wine same", "related", 8, 25, make_real_sampler(load_wine_pools, "01", "01")),
    ("wine 2v1<0v1", "related", 8, 30, make_real_sampler(load_wine_pools, "21", "01")),
    ("diabetes same", "related", 12, 100, make_real_sampler(load_diabetes_pools, "01", "01")),
    (
        "digits noisy",
        "related",
        12,
        80,
        rescale_features(make_real_sampler(load_digit_pools, "89", "39", noise=3.0), 3),
    ),
    ("gauss 1 units", "related", 10, 60, make_gaussian_sampler(30, [1.0], 1.8, decades=4)),
    ("gauss 0.5 units", "related", 15, 100, make_gaussian_sampler(25, [0.5], decades=4)),
    ("gauss 0 units", "unrelated", 12, 100, make_gaussian_sampler(25, [0.0], decades=4)),
    ("gauss -0.9 units", "opposed", 12, 100, make_gaussian_sampler(25, [0.9], decades=5)),
    ("gauss wide units", "related", 15, 40, make_gaussian_sampler(200, [0.95], 2.5, decades=3)),
)
UNITS += [
    MultiTargetProblem("cancer dealt", 30, make_partition_sampler(load_cancer_pools, 6)),
    MultiTargetProblem("diabetes dealt", 24, make_partition_sampler(load_diabetes_pools, 6)),
    MultiTargetProblem("landmine units", 60, rescale_features(make_table_sampler("landmine"), 4)),
    MultiTargetProblem(
        "peers alike units",
        20,
        rescale_features(make_multi_target_sampler(30, [0.95] * 12, 1.3), 4),
    ),
    MultiTargetProblem(
        "peers camps units",
        30,
        rescale_features(make_multi_target_sampler(20, [0.9, 0.9, -0.9] * 4, 1.3), 4),
    ),
]

UNSEEN = build_target_problems(
    ("amazon dvd<elec small", "related", 12, 150, make_amazon_sampler("dvd", "elec")),
    ("amazon elec<two", "related", 30, 100, make_amazon_sampler("elec", "kitchen", "dvd")),
    ("amazon kitchen<elec opposed", "opposed", 15, 150, make_amazon_sampler("kitchen", "elec")),
    ("mnist 7v2<7v3", "related", 15, 100, make_mnist_sampler("72", "73")),
    ("mnist noisy 5v0<6v0", "related", 12, 100, make_mnist_sampler("50", "60", noise=0.8)),
    ("mnist 8v9<1v6", "unrelated", 20, 100, make_mnist_sampler("89", "16")),
    (
        "digits 2v3<2v8",
        "related",
        10,
        70,
        make_real_sampler(load_digit_pools, "23", "28", noise=5.0),
    ),
    (
        "digits 7v9 units",
        "related",
        15,
        70,
        rescale_features(make_real_sampler(load_digit_pools, "79", "74", noise=4.0), 2),
    ),
    ("wine 1v2 same", "related", 8, 20, make_real_sampler(load_wine_pools, "12", "12")),
    (
        "diabetes shuffled",
        "unrelated",
        20,
        80,
        make_real_sampler(load_diabetes_pools, "01", "01", shuffled=True),
    ),
    ("gauss 0.75", "related", 15, 120, make_gaussian_sampler(50, [0.75], 1.1)),
    ("gauss toeplitz 1", "related", 12, 100, make_gaussian_sampler(20, [1.0], 0.8, toeplitz=0.6)),
    ("gauss three sources", "mixed", 20, 60, make_gaussian_sampler(40, [0.9, 0, -0.5], 1.2)),
)
UNSEEN += [
    MultiTargetProblem("landmine 110", 110, make_table_sampler("landmine")),
    MultiTargetProblem("office 4v9 14", 14, make_table_sampler("office_4v9")),
    MultiTargetProblem("office 6v7 28", 28, make_table_sampler("office_6v7")),
    MultiTargetProblem("cancer eight hands", 20, make_partition_sampler(load_cancer_pools, 8)),
    MultiTargetProblem(
        "peers loose", 24, make_multi_target_sampler(20, [0.6] * 8, 1.1, offset=0.5)
    ),
]

PROBLEM_SETS = {
    "development": DEVELOPMENT,
    "held-out": HELD_OUT,
    "further": FURTHER,
    "units": UNITS,
    "unseen": UNSEEN,
    "all": DEVELOPMENT + HELD_OUT + FURTHER + UNITS + UNSEEN,
}
