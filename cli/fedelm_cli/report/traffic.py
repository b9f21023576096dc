"""What left the sites, in words."""

from fedelm.summary import Summary
from fedelm_cli.listings import Listing
from fedelm_cli.text import size

REPLIES = {
    "Hello": "The site's name, protocol version and public key.",
    "Peers": "An acknowledgement.",
    "Describe": "Column names and kinds, and the names of levels and classes. Not masked.",
    "SumColumns": "Sums: counts of rows and classes, and each column's total and magnitude.",
    "SumDeviations": "Sums: each column's squared distances from its pooled mean.",
    "CountTargets": "Sums: how many targets lie below given values, for medians and quartiles.",
    "CountCases": "Sums: the weight of each class's rows, in bins of their hashes.",
    "SumClasses": "Sums: each encoded input's total in each class, with rare classes joined to another.",
    "Prepare": "Sums: the rows in each fold",
    "Start": "Sums: the weighted totals of the neurons' outputs and of the targets, and the targets' size.",
    "Step": "Sums: the site's proposal for the output weights, its loss, and the terms of the gap.",
    "Validate": "Sums: the loss on validation rows.",
    "Calibrate": "Sums: the log loss on validation rows.",
    "Score": "Sums: errors, or the confusion matrix and histograms of scores, on held-out rows.",
    "Deliver": "An acknowledgement.",
    "Poll": "Sums: whether the site has enough new rows, how many, and how many sites its rules ask for.",
    "Fold": "Sums: counts of rows and of values out of range, and the previous model's scores on new rows.",
}
"""By the name of the request in `fedelm.federation.messages`."""

_POOLED = {
    "none": ".",
    "moments": ", and the second moments of the encoded inputs.",
    "gram": ", and the Gram matrix of the neurons' outputs and the targets.",
}


def traffic(summary: Summary) -> Listing:
    replies = REPLIES | {"Prepare": REPLIES["Prepare"] + _POOLED[summary.options.curvature]}
    rows: list[tuple[str, ...]] = [
        (request, size(count), replies.get(request, "")) for request, count in summary.bytes_by_request
    ]
    rows.append(("In all", size(summary.bytes_per_site), ""))
    return Listing("What left the sites", rows, ("Request", "Per site", "What the reply held"))
