import logging

from data.shards import ShardSet


class Batch:
    def __str__(self):
        return ShardSet()[7]


def main():
    epoch = 3
    logging.getLogger("train").warning("%s in epoch %d", Batch(), epoch)  # logs


main()
