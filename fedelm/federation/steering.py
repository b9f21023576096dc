import numpy as np
from fedelm.federation.messages import Setting


class Steering:
    s = 0.3
    r = 0.3
    tau = 1.0
    rule = None

    def __init__(self, shaped, sites, robust):
        self.shaped = shaped
        self.robust = robust
        self.sites = sites

    def begin(self, C, penalty, Z, rho):
        self.C = C
        self.penalty = penalty
        self.k = 0
        self.log = []
        return self.setting()

    def setting(self):
        sig = self.C / self.tau if self.robust else self.C
        return Setting(self.C, sig, self.s * sig if self.shaped else 0.0, self.r)

    def next(self, *a):
        self.k += 1
        if self.rule:
            self.rule(*a)
        return self.setting()
