from ortwatch.db.database import Database
from tests.support.records import save_nights
from tests.support.transfers import command

OF_0_1 = (
    "run,time,build,model,provider,batch,p50_ms,p90_ms,p99_ms,spread,items_per_s,load_ms,first_ms,host_mb,gpu_mb,"
    "device_share,max_abs_error,ratio,ratio_low,ratio_high,baseline_p50_ms,status,passed,outputs,speed,compared_by,"
    "baseline_run,hardware,together,suite,mode,threads,optimisation,options,dims,model_hash,inputs_hash,track,"
    "purpose,verdict,excluded,imported,onnxruntime,cuda,cudnn,tensorrt,driver,host,target,run_suite,build_id,"
    "finished,uuid"
)


def test_a_csvs_columns_are_where_0_1_had_them(tmp_path):
    save_nights(Database(None), [1.0])
    command("export", "--out", file := tmp_path / "h.csv")
    header = file.read_text("utf-8-sig").splitlines()[0]
    assert header.startswith(f"{OF_0_1},") and header.endswith(",details,rows")
