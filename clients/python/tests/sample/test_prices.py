import unittest

from prices import total


class Prices(unittest.TestCase):
    def test_nothing_costs_nothing(self):
        self.assertEqual(total([]), 0)

    def test_every_price_counts(self):
        self.assertEqual(total([2, 3]), 5)
