from uav_detr.datasets.catalog import scan_dataset


def read_checked(path, **options):
    dataset = scan_dataset(path, **options)
    dataset.findings.raise_or_warn()
    return dataset


def get_boxes(dataset):
    return {record.image_id: record.boxes.round(3).tolist() for record in dataset.get_records()}


def count_findings(dataset):
    return {kind: len(findings) for kind, findings in dataset.findings.group_by_kind().items()}
